# Hand-written functions without sizes. Each name that starts with `local_` is a local symbol.
	.text
	.globl _start, checked_loop, dispatch, with_frame, interior_label, region_end

_start:
	call checked_loop
	call local_helper
	mov $60, %eax
	syscall
	.type local_helper, @function
local_helper:
	nop
	ret

# The loop body is reachable only through a later instruction.
checked_loop:
	jmp 2f
1:	dec %edi
2:	test %edi, %edi
	jnz 1b
	ret
	.type local_after_return, @function
local_after_return:
	nop
	ret
	.size local_after_return, . - local_after_return

dispatch:
	lea 1f(%rip), %rax
	jmp *%rax
1:	nop
	ret

# The loop body is reachable only from the next label.
local_split_loop:
	jmp local_split_condition
1:	dec %edi
local_split_condition:
	test %edi, %edi
	jnz 1b
	ret

with_frame:
	.cfi_startproc
	jmp *%rax
	nop
	ret
	.cfi_endproc
region_end:
	.type local_after_marker, @function
local_after_marker:
	.cfi_startproc
	nop
	ret
	.cfi_endproc
	.size local_after_marker, . - local_after_marker

	.type local_with_label, @function
local_with_label:
	.cfi_startproc
	nop
interior_label:
	nop
	ret
	.cfi_endproc
	.size local_with_label, . - local_with_label

	.section .note.GNU-stack, "", @progbits
