package demo;

import java.util.TreeMap;
import java.util.concurrent.CountDownLatch;
import java.util.function.LongUnaryOperator;

/** Workloads with known stacks. Each prints "ready" after warm-up, and runs until killed. */
public class Ledger {
    static volatile long sink;

    static void printReady() {
        System.out.println("ready");
    }

    /** The tests disable inlining of this method. */
    static long burnCpu(long value, int count) {
        for (int i = 0; i < count; i++) { value = value * 6364136223846793005L + i; } // burnCpu
        return value;
    }

    static long heavy(long value) {
        return burnCpu(value, 3000); // heavy
    }

    static long light(long value) {
        return burnCpu(value, 1000); // light
    }

    static long reconcile(long value) {
        value = heavy(value); // first call
        return light(value); // second call
    }

    static void repeat(LongUnaryOperator work, int times) {
        for (int i = 0; i < times; i++) {
            sink = work.applyAsLong(i);
        }
    }

    static void repeatForever(LongUnaryOperator work, long warmUpMillis) {
        for (long end = System.currentTimeMillis() + warmUpMillis;
             System.currentTimeMillis() < end;) {
            repeat(work, 10);
        }
        printReady();
        for (;;) {
            repeat(work, 10);
        }
    }

    interface Shape { long area(long side); }
    static class Square implements Shape { public long area(long side) { return side * side; } }
    static class Strip implements Shape { public long area(long side) { return side + 1; } }
    static class Wedge implements Shape { public long area(long side) { return side >> 1; } }
    static final Shape[] SHAPES = { new Square(), new Strip(), new Wedge() };
    static final long[] FROM = new long[300], TO = new long[300];

    /** The tests exclude this method from compilation. */
    static long runInterpreted(long value) {
        long doubled = 2 * value;
        return SHAPES[1].area(doubled);
    }

    /** Spends its time in prologues, epilogues, dispatch stubs and adapters. */
    static long callShapes(long value) {
        for (int i = 0; i < 30; i++) {
            value = SHAPES[i % 3].area(value);
        }
        System.arraycopy(FROM, 0, TO, 0, 299 + (int) (value & 1));
        return runInterpreted(runInterpreted(runInterpreted(value)));
    }

    static final TreeMap<Integer, Integer> RATES = new TreeMap<>();

    /** Once the lookups are inlined, most of each loop follows its last safepoint. */
    static long sumRates(long value) {
        for (int i = 0; i < 20000; i++) { value += RATES.get(i & 63); } // long loop
        for (int i = 0; i < 1000; i++) { value += RATES.get(i & 63); } // short loop
        return value;
    }

    static native long descend(long value);

    static long callBack(long value) {
        return burnCpu(value, 20000);
    }

    static class Plan { int iterations() { return 1; } }
    static class OtherPlan extends Plan { int iterations() { return 2; } }
    static Plan plan = new Plan();
    static volatile long callCount;

    /** Not inlined. Loading a subclass of Plan deoptimizes the caller's active frame. */
    static void loadSubclass(int iterations) throws Exception {
        if (++callCount < 300000) {
            return;
        }
        Class.forName("demo.Ledger$OtherPlan");
        repeatForever(value -> burnCpu(value, 1000), 0);
    }

    static void prepare() throws Exception {
        loadSubclass(plan.iterations()); // prepare
    }

    static void audit() throws Exception {
        prepare();
    }

    static void startThreads() throws InterruptedException {
        CountDownLatch started = new CountDownLatch(300);
        for (int i = 0; i < 300; i++) {
            boolean even = i % 2 == 0;
            new Thread(() -> {
                started.countDown();
                for (;;) {
                    repeat(even ? Ledger::heavy : Ledger::light, 300);
                    java.util.concurrent.locks.LockSupport.parkNanos(300000000);
                }
            }, "settlement-pool-" + (even ? "heavy-" : "light-\u0436-") + i).start();
        }
        started.await();
        printReady();
    }

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
        case "split":
            repeatForever(value -> reconcile(value), 500);
            break;
        case "callShapes":
            repeatForever(Ledger::callShapes, 500);
            break;
        case "sumRates":
            for (int i = 0; i < 64; i++) {
                RATES.put(i, i);
            }
            repeatForever(Ledger::sumRates, 500);
            break;
        case "native":
            System.load(args[1]);
            repeatForever(Ledger::descend, 300);
            break;
        case "deoptimise":
            for (;;) {
                audit();
            }
        default:
            startThreads();
        }
    }
}
