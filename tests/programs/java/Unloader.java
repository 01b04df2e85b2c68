package demo;

import java.io.DataInputStream;
import java.nio.charset.StandardCharsets;
import java.util.function.LongUnaryOperator;

/**
 * Loads, runs and unloads classes that differ only in name, so that their addresses are reused.
 * Class N runs under N % 10 + 1 frames of recurseToDepth(), so the depth verifies the class name.
 */
public class Unloader extends ClassLoader {
    public static class Task000000 implements LongUnaryOperator {
        public long applyAsLong(long value) {
            for (int i = 0; i < 2000; i++) {
                value = value * 6364136223846793005L + i;
            }
            return value;
        }
    }

    static volatile long sink;

    static void recurseToDepth(int depth, LongUnaryOperator task, long until) {
        if (depth > 0) {
            recurseToDepth(depth - 1, task, until);
            return;
        }
        while (System.nanoTime() < until) {
            sink = task.applyAsLong(sink);
        }
    }

    static void runTask(String template, int number, long nanos) throws Exception {
        byte[] code = template.replace("Task000000", String.format("Task%06d", number))
            .getBytes(StandardCharsets.ISO_8859_1);
        Object task = new Unloader().defineClass(null, code, 0, code.length)
            .getConstructor().newInstance();
        recurseToDepth(number % 10, (LongUnaryOperator) task, System.nanoTime() + nanos);
    }

    public static void main(String[] args) throws Exception {
        DataInputStream in =
            new DataInputStream(Unloader.class.getResourceAsStream("Unloader$Task000000.class"));
        byte[] code = new byte[in.available()];
        in.readFully(code);
        String template = new String(code, StandardCharsets.ISO_8859_1);
        for (int number = 1;; number++) {
            // Most classes are unloaded before their samples are read; every 23rd lives longer.
            runTask(template, number, number % 23 == 0 ? 700000000 : 15000000);
            System.gc();
            if (number == 5) {
                System.out.println("ready");
            }
        }
    }
}
