/** Alternates between Java and embedded Python. The argument is the path of python_runner. */
public class Host {
    static volatile long sink;

    static native void runPython();

    static void hostInner() {
        for (int i = 0; i < 500000; i++)
            sink += i;
    }

    static void hostOuter() {
        hostInner();
        runPython();
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        hostOuter();
        System.err.println("ready");
        for (;;)
            hostOuter();
    }
}
