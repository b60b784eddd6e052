# Reads "first<TAB>last", and draws a number between 0 and 1 for each step of that range.
STDIN.each_line do |line|
  first, last = line.split("\t").map { |field| Integer(field) }
  (first..last).each { puts "number\t#{rand}" }
  warn "drew the numbers #{first} to #{last}"
end
