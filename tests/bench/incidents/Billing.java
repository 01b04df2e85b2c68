import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.TreeMap;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** A Java service. GET /fault/NAME selects a fault, and GET /fault/none removes it. */
public class Billing {
    static final ReentrantLock cacheLock = new ReentrantLock();
    static final TreeMap<Integer, String> rates = new TreeMap<>();
    static final Object accounts = new Object(), ledger = new Object();
    static volatile String fault = "none";
    static volatile long checksum;

    static void computeTax(int lineCount) {
        long total = 0;
        for (int i = 0; i < lineCount; i++)
            total += rates.get(i * 31 % rates.size()).length();
        checksum = total;
    }

    static void readCache() {
        cacheLock.lock();
        checksum++;
        cacheLock.unlock();
    }

    static void reloadCache() {
        cacheLock.lock();
        LockSupport.parkNanos(200_000_000);
        cacheLock.unlock();
    }

    static void transferFunds() {
        synchronized (accounts) {
            LockSupport.parkNanos(200_000_000);
            synchronized (ledger) {
                checksum++;
            }
        }
    }

    static void refundPayment() {
        synchronized (ledger) {
            LockSupport.parkNanos(200_000_000);
            synchronized (accounts) {
                checksum--;
            }
        }
    }

    static void handle(HttpExchange exchange) throws IOException {
        String path = exchange.getRequestURI().getPath();
        if (path.startsWith("/fault/"))
            fault = path.substring("/fault/".length());
        if (path.equals("/fault/deadlock")) {
            new Thread(Billing::transferFunds).start();
            new Thread(Billing::refundPayment).start();
        }
        computeTax(fault.equals("tax") ? 300_000 : 5000);
        readCache();
        if (fault.equals("gc"))
            System.gc();
        exchange.sendResponseHeaders(204, -1);
        exchange.close();
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 50_000; i++)
            rates.put(i, "rate " + i);
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        HttpServer server = HttpServer.create(address, 0);
        server.createContext("/", Billing::handle);
        server.setExecutor(Executors.newFixedThreadPool(8));
        server.start();
        while (true) {
            Thread.sleep(20);
            if (fault.equals("lock"))
                reloadCache();
        }
    }
}
