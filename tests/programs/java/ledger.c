/* The native method of Ledger.java, which makes system calls and calls back into Java. */
#include <fcntl.h>
#include <jni.h>
#include <unistd.h>

static __attribute__((noinline)) long read_zeros(void)
{
	static char zeros[1 << 19];
	int fd = open("/dev/zero", O_RDONLY);
	long size = read(fd, zeros, sizeof(zeros));
	return size + close(fd);
}

JNIEXPORT jlong JNICALL Java_demo_Ledger_descend(JNIEnv *env, jclass class, jlong value)
{
	jmethodID call_back = (*env)->GetStaticMethodID(env, class, "callBack", "(J)J");
	return read_zeros() + (*env)->CallStaticLongMethod(env, class, call_back, value);
}
