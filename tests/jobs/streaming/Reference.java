import java.io.*;
import java.util.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.lib.*;
import org.apache.hadoop.mapred.lib.aggregate.*;

/** Answers each line of stdin with Hadoop's own classes. Fields are between bars, and keys are in hex. */
public class Reference {
    public static void main(String[] arguments) throws IOException {
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; System.out.println()) {
            String[] fields = line.split("\\|", -1);
            var keys = new ArrayList<Text>();
            for (int i = 2; i < fields.length; i++) keys.add(new Text(HexFormat.of().parseHex(fields[i])));
            for (Object answer : answers(fields[0], fields[1], keys)) System.out.print(answer + " ");
        }
    }

    static List<?> answers(String question, String options, List<Text> keys) throws IOException {
        var job = new JobConf(false);
        job.set("mapreduce.map.output.key.field.separator", ":");
        job.set("mapreduce.partition.keypartitioner.options", options);
        job.set("mapreduce.partition.keycomparator.options", options);
        if (question.equals("hash")) {
            var partitioner = new HashPartitioner<Text, Text>();
            return keys.stream().map(key -> partitioner.getPartition(key, null, 9973)).toList();
        }
        if (question.equals("fields")) {
            var partitioner = new KeyFieldBasedPartitioner<Text, Text>();
            partitioner.configure(job);
            return keys.stream().map(key -> partitioner.getPartition(key, null, 9973)).toList();
        }
        if (question.equals("aggregate")) {
            var aggregator = ValueAggregatorBaseDescriptor.generateValueAggregator(options);
            keys.forEach(aggregator::addNextValue);
            return List.of(aggregator.getReport());
        }
        var comparator = new KeyFieldBasedComparator<Text, Text>();
        comparator.configure(job);
        var signs = new ArrayList<Integer>();
        for (int i = 0; i < keys.size(); i += 2) {
            byte[] a = stored(keys.get(i)), b = stored(keys.get(i + 1));
            // Where both keys lack a field it calls each the lesser, which is no order: asked both ways, that shows.
            int forth = Integer.signum(comparator.compare(a, 0, a.length - 1, b, 0, b.length - 1));
            int back = Integer.signum(comparator.compare(b, 0, b.length - 1, a, 0, a.length - 1));
            signs.add(forth == -back ? forth : 9);
        }
        return signs;
    }

    /** As in a map's buffer, where a value follows the key. */
    static byte[] stored(Text key) throws IOException {
        var buffer = new DataOutputBuffer();
        key.write(buffer);
        return Arrays.copyOf(buffer.getData(), buffer.getLength() + 1);
    }
}
