import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** See growth.c. This program has only direct buffers. */
public class Growth {
    static final List<ByteBuffer> kept = new ArrayList<>();

    static int useScratch() {
        return ByteBuffer.allocateDirect(40 << 20).capacity();
    }

    static void fillCache() {
        kept.add(ByteBuffer.allocateDirect(2 << 20));
    }

    /** Another thread frees the buffers that a collection finds. */
    static void freeScratch() throws InterruptedException {
        BufferPoolMXBean pool = ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class)
                .stream().filter(bean -> bean.getName().equals("direct")).findAny().get();
        System.gc();
        while (pool.getMemoryUsed() > (kept.size() + 1L) * (2 << 20)) {
            Thread.sleep(1);
        }
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; System.out.println("done")) {
            for (int count = Integer.parseInt(line); count > 0; count--) {
                useScratch();
                fillCache();
                freeScratch();
            }
        }
    }
}
