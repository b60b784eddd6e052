# The mappers use one key, so one reducer sees every number.
count = 0
sum = 0.0
STDIN.each_line do |line|
  count += 1
  sum += Float(line.split("\t").last)
end
puts "count\t#{count}", "sum\t#{sum}"
