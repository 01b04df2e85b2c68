package demo;

import javax.tools.ToolProvider;

/** Runs javac with the given arguments repeatedly in one JVM, as a build server does. */
public class Compile {
    public static void main(String[] args) {
        for (int run = 0; ToolProvider.getSystemJavaCompiler().run(null, null, null, args) == 0;) {
            if (++run == 3) {
                System.out.println("ready");
            }
        }
        System.exit(1);
    }
}
