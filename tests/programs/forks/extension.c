/* A Ruby extension whose builds differ only in METHOD_NAME, so that they get the same addresses. */
#include <ruby.h>

void Init_extension(void);

static VALUE call_block([[maybe_unused]] VALUE self)
{
	return rb_yield(Qnil);
}

#ifndef METHOD_NAME
#define METHOD_NAME "call"
#endif

void Init_extension(void)
{
	rb_define_singleton_method(rb_define_module("Extension"), METHOD_NAME, call_block, 0);
}
