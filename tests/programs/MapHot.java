/** Runs one hot method forever, and prints "warm" once it has been JIT-compiled. */
public class MapHot {
    static int sink;

    static int computeHash(int x) {
        for (int i = 0; i < 20000; i++) x = x * 31 + (x >>> 7) + i;
        return x;
    }

    public static void main(String[] args) {
        for (int i = 0; ; i++) {
            sink = computeHash(sink);
            if (i == 20000) System.out.println("warm");
        }
    }
}
