import java.net.URI;
import java.util.List;
import javax.tools.SimpleJavaFileObject;
import javax.tools.ToolProvider;

/**
 * Secrets COMMAND...: uses CPU time in a class whose SourceFile attribute contains $SECRET, as in
 * classes that script engines generate, on a thread whose name also contains it. COMMAND flushes
 * the recorder. Without arguments, it writes that class to the current directory.
 */
public class Secrets {
    static final String SECRET = System.getenv("SECRET");
    static final String SOURCE = """
        class Script implements Runnable {
            static volatile long sink;
            public void run() { for (int i = 0; i < 30_000_000; i++) sink += i; }
        }""";

    static void compileScript() {
        URI uri = URI.create("string:///script.js%3Fkey=" + SECRET);
        var file = new SimpleJavaFileObject(uri, SimpleJavaFileObject.Kind.SOURCE) {
            public CharSequence getCharContent(boolean ignoreErrors) { return SOURCE; }
        };
        ToolProvider.getSystemJavaCompiler()
            .getTask(null, null, null, List.of("-d", "."), null, List.of(file)).call();
    }

    public static void main(String[] command) throws Exception {
        if (command.length == 0) {
            compileScript();
            return;
        }
        var constructor = Class.forName("Script").getDeclaredConstructor();
        Runnable script = (Runnable) constructor.newInstance();
        Thread thread = new Thread(() -> {
            for (int i = 0; i < 2; i++) {
                script.run();
                try {
                    new ProcessBuilder(command).inheritIO().start().waitFor();
                } catch (Exception e) {
                    throw new IllegalStateException(e);
                }
            }
        }, "GET https://example.org/a?key=" + SECRET);
        thread.start();
        thread.join();
    }
}
