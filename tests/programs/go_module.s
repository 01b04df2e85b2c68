# A function table in Go 1.26's format, where only moduledata holds the start address of the code.
	.text
	.globl main
main:	ret
	.balign 64
go_text:
	.fill 32, 1, 0x90
go_end:

	.section .gopclntab, "a"
	.balign 32
table:	.long 0xfffffff1, 0x08010000
	.quad 1, 0, 0, names - table, 0, 0, 0, functions - table
functions:
	.long 0, record - functions, go_end - go_text
record:	.long 0, 0
names:	.asciz "main.work"

	.section .go.module, "aw"
	.quad table
	.fill 21, 8, 0
	.quad go_text

	.section .note.GNU-stack, "", @progbits
