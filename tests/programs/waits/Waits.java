import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.channels.Selector;
import java.util.Timer;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;

/** Scenarios in which Java threads wait. README.md describes the commands. */
public class Waits {
    interface Task {
        void run() throws Exception;
    }

    static final int WORKER_COUNT = 4;
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static final Object sourceAccount = new Object(), targetAccount = new Object();
    static final CyclicBarrier firstLocksTaken = new CyclicBarrier(2);
    static int readCount;
    static Timer idleTimer;

    /** Starts a thread that runs {@code task} repeatedly. */
    static Thread startLoop(Task task) {
        Thread thread = new Thread(() -> {
            try {
                for (;;)
                    task.run();
            } catch (Exception exception) {
                throw new IllegalStateException(exception);
            }
        });
        thread.start();
        return thread;
    }

    static void reloadCache() throws Exception {
        synchronized (monitor) {
            Thread.sleep(100);
        }
        Thread.sleep(2);
    }

    static void readCache() throws Exception {
        synchronized (monitor) {
            readCount++;
        }
        Thread.sleep(5);
    }

    static void rebuildIndex() throws Exception {
        lock.lock();
        Thread.sleep(100);
        lock.unlock();
        Thread.sleep(2);
    }

    static void readIndex() throws Exception {
        lock.lock();
        lock.unlock();
        Thread.sleep(5);
    }

    static void transferFunds() throws Exception {
        synchronized (sourceAccount) {
            firstLocksTaken.await();
            synchronized (targetAccount) {
                readCount++;
            }
        }
    }

    static void refundPayment() throws Exception {
        synchronized (targetAccount) {
            firstLocksTaken.await();
            synchronized (sourceAccount) {
                readCount++;
            }
        }
    }

    static void callUpstream(Socket socket) throws Exception {
        socket.getOutputStream().write('?');
        socket.getInputStream().read();
    }

    static void awaitLatch() throws Exception {
        new CountDownLatch(1).await();
    }

    static void joinThread() throws Exception {
        startLoop(Waits::awaitLatch).join();
    }

    static void takeJob() throws Exception {
        new ArrayBlockingQueue<Object>(1).take();
    }

    static void selectEvents() throws Exception {
        Selector.open().select();
    }

    static void acceptConnection() throws Exception {
        new ServerSocket(0, 1, InetAddress.getLoopbackAddress()).accept();
    }

    static void startIdlePools() throws Exception {
        for (ExecutorService pool : new ExecutorService[] {
                 Executors.newFixedThreadPool(1), Executors.newCachedThreadPool(),
                 Executors.newScheduledThreadPool(1), Executors.newWorkStealingPool(1)})
            pool.submit(() -> readCount++).get();
        idleTimer = new Timer();
        startLoop(Waits::takeJob);
        startLoop(Waits::selectEvents);
        startLoop(Waits::acceptConnection);
    }

    static void startScenario(String[] command) throws Exception {
        switch (command[0]) {
        case "monitor":
            startLoop(Waits::reloadCache);
            for (int i = 0; i < WORKER_COUNT; i++)
                startLoop(Waits::readCache);
            break;
        case "reentrant_lock":
            startLoop(Waits::rebuildIndex);
            for (int i = 0; i < WORKER_COUNT; i++)
                startLoop(Waits::readIndex);
            break;
        case "deadlock":
            startLoop(Waits::transferFunds);
            startLoop(Waits::refundPayment);
            break;
        case "upstream":
            for (int i = 0; i < WORKER_COUNT; i++) {
                Socket socket = new Socket("127.0.0.1", Integer.parseInt(command[1]));
                socket.setSoTimeout(i % 2 * 600_000);
                startLoop(() -> callUpstream(socket));
            }
            break;
        case "primitives":
            startLoop(Waits::joinThread);
            break;
        case "idle":
            startIdlePools();
            break;
        default:
            throw new IllegalArgumentException("unknown scenario: " + command[0]);
        }
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null;) {
                startScenario(line.split(" "));
                System.out.println("started");
            }
        } catch (Exception exception) {
            exception.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }
}
