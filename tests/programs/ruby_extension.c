/* A Ruby extension: Relay.pass { } yields from C, and Relay.burn_cpu uses CPU time in C. */
#include <ruby.h>

void Init_ruby_extension(void);

static volatile unsigned long sink;

__attribute__((noipa)) static void relay_inner(void)
{
	rb_yield(Qnil);
	sink++;
}

static VALUE relay_pass(VALUE self)
{
	relay_inner();
	return self;
}

static VALUE relay_burn(VALUE self)
{
	for (int i = 0; i < 1000000; i++)
		sink++;
	return self;
}

void Init_ruby_extension(void)
{
	VALUE relay = rb_define_module("Relay");
	rb_define_singleton_method(relay, "pass", relay_pass, 0);
	rb_define_singleton_method(relay, "burn_cpu", relay_burn, 0);
}
