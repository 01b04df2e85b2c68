/* Runs Ruby code in the calling process. Ruby's call_host method calls back into the host. */
#include <ruby.h>

void start_ruby(void (*callback)(void), const char *definitions);
void run_ruby(void);

static void (*host_callback)(void);
static volatile unsigned long call_count;

static VALUE call_host(VALUE self)
{
	host_callback();
	call_count++;
	return self;
}

void start_ruby(void (*callback)(void), const char *definitions)
{
	host_callback = callback;
	ruby_init();
	rb_define_global_function("call_host", call_host, 0);
	rb_eval_string(definitions);
}

void run_ruby(void)
{
	rb_funcall(rb_cObject, rb_intern("ruby_outer"), 0);
	call_count++;
}
