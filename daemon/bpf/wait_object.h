/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finding the type of the descriptor that a blocked thread waits for, from kernel memory alone. */
#ifndef BPF_WAIT_OBJECT_H
#define BPF_WAIT_OBJECT_H
#include <asm/unistd_64.h>

#include "daemon/bpf/file.h"
#include "daemon/bpf/task.h"
#include "libdb/format/wait_kinds.h"

#define FILE_TYPE_MASK 0170000
#define FILE_TYPE_SOCKET 0140000
#define FILE_TYPE_FIFO 0010000
#define FILE_TYPE_CHARACTER 0020000
#define DEVICE_MINOR_BITS 20
#define TTY_MAJOR 4
#define TTYAUX_MAJOR 5
#define PTY_SLAVE_MAJOR 136
#define TCP_LISTEN 10
#define IPPROTO_TCP 6
#define POLLOUT 4
#define POLL_ENTRIES_MAX 4
#define EVENTFD_NAME_WORD 0x6466746e6576655b /* "[eventfd", in little-endian order */
/* The table of poll() or select() is within this many blocks below the user registers. */
#define POLL_SEARCH_BLOCK_COUNT 28
#define POLL_SEARCH_BLOCK_SIZE 128

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct sock_common {
	unsigned char skc_state;
};

struct sock {
	struct sock_common __sk_common;
	__u16 sk_protocol;
	__u32 sk_max_ack_backlog;
};

struct socket {
	struct sock *sk;
};

struct list_head {
	struct list_head *next;
};

struct wait_queue_entry {
	void *private;
	struct list_head entry;
};

struct poll_table_entry {
	struct file *filp;
	__u32 key;
	struct wait_queue_entry wait;
};

struct poll_wqueues {
	struct task_struct *polling_task;
	int inline_index;
	struct poll_table_entry inline_entries[1];
};
#pragma clang attribute pop

static __always_inline enum wait_object classify_file(struct file *file, bool is_input)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	__u32 type = BPF_CORE_READ(inode, i_mode) & FILE_TYPE_MASK;
	__u32 major = BPF_CORE_READ(inode, i_rdev) >> DEVICE_MINOR_BITS;
	if (type == FILE_TYPE_FIFO ||
	    (type == FILE_TYPE_CHARACTER &&
	     (major == TTY_MAJOR || major == TTYAUX_MAJOR || major == PTY_SLAVE_MAJOR)))
		return WAIT_OBJECT_PIPE;
	if (type != FILE_TYPE_SOCKET)
		return WAIT_OBJECT_NONE;
	struct socket *socket = BPF_CORE_READ(file, private_data);
	struct sock *sock = BPF_CORE_READ(socket, sk);
	if (BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_LISTEN)
		return WAIT_OBJECT_LISTENER;
	/* An accepted connection is a clone of its listener, and keeps the listener's backlog. */
	if (is_input && BPF_CORE_READ(sock, sk_protocol) == IPPROTO_TCP &&
	    BPF_CORE_READ(sock, sk_max_ack_backlog))
		return WAIT_OBJECT_CLIENT_INPUT;
	return WAIT_OBJECT_SOCKET;
}

static __always_inline enum wait_object classify_descriptor(struct task_struct *task, __u32 fd,
							    bool is_input)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = NULL;
	if (fd < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + fd);
	return classify_file(file, is_input);
}

/*
 * Return the object of the poll table entry at @address, or -1 for an eventfd, with which libraries
 * make a wait for another descriptor interruptible.
 */
__noinline int classify_poll_entry(__u64 address)
{
	struct poll_table_entry *entry = (void *)address;
	struct file *file = BPF_CORE_READ(entry, filp);
	__u64 name = 0;
	bpf_probe_read_kernel(&name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	if (name == EVENTFD_NAME_WORD)
		return -1;
	return classify_file(file, !(BPF_CORE_READ(entry, key) & POLLOUT));
}

/*
 * Return the object of the poll table whose polling_task field is at @address, or -1 if no such
 * table is in use. A table's entries point back to it, and have poisoned links once removed.
 */
__noinline int classify_poll_table(__u64 address)
{
	struct poll_wqueues *table =
		(void *)(address - bpf_core_field_offset(struct poll_wqueues, polling_task));
	if (BPF_CORE_READ(table, inline_entries[0].wait.private) != table ||
	    (__u64)BPF_CORE_READ(table, inline_entries[0].wait.entry.next) >> 56 != 0xff)
		return -1;
	int entry_count = BPF_CORE_READ(table, inline_index), object = -1;
	if (entry_count > POLL_ENTRIES_MAX)
		return WAIT_OBJECT_NONE;
	__u64 entries = (__u64)table + bpf_core_field_offset(struct poll_wqueues, inline_entries);
#pragma unroll
	for (int i = 0; i < POLL_ENTRIES_MAX && i < entry_count; i++) {
		int entry_object = classify_poll_entry(
			entries + i * bpf_core_type_size(struct poll_table_entry));
		if (entry_object < 0)
			continue;
		if (object >= 0 && entry_object != object)
			return WAIT_OBJECT_NONE;
		object = entry_object;
	}
	return object < 0 ? WAIT_OBJECT_NONE : object;
}

/* Like classify_poll_table(), for the table of @task in the block of kernel stack at @start. */
__noinline int search_poll_table(__u64 task, __u64 start)
{
	__u64 words[POLL_SEARCH_BLOCK_SIZE / sizeof(__u64)];
	bpf_probe_read_kernel(words, sizeof(words), (void *)start);
#pragma unroll
	for (__u64 i = 0; i < sizeof(words) / sizeof(__u64); i++) {
		int object = words[i] == task ? classify_poll_table(start + i * sizeof(__u64)) : -1;
		if (object >= 0)
			return object;
	}
	return -1;
}

/* Search the kernel stack of the task at @task, below @user_regs, for its poll table. */
__noinline int classify_polled_file(__u64 task, __u64 user_regs)
{
	for (__u64 block = 1; block <= POLL_SEARCH_BLOCK_COUNT; block++) {
		int object = search_poll_table(task, user_regs - block * POLL_SEARCH_BLOCK_SIZE);
		if (object >= 0)
			return object;
	}
	return WAIT_OBJECT_NONE;
}

/*
 * Return the enum wait_object of the 64-bit task at @task_address, which is in the system call
 * @number with these arguments.
 */
__noinline int find_wait_object(__u64 task_address, __u64 user_regs, __u64 number,
				__u64 first_argument, __u64 second_argument)
{
	bool is_input = false;
	switch (number) {
	case __NR_poll:
	case __NR_ppoll:
		return (__u32)second_argument ? classify_polled_file(task_address, user_regs)
					      : WAIT_OBJECT_TIMER;
	case __NR_select:
	case __NR_pselect6:
		return (__u32)first_argument ? classify_polled_file(task_address, user_regs)
					     : WAIT_OBJECT_TIMER;
	case __NR_read:
	case __NR_readv:
	case __NR_recvfrom:
	case __NR_recvmsg:
	case __NR_recvmmsg:
		is_input = true;
		[[fallthrough]];
	case __NR_write:
	case __NR_writev:
	case __NR_sendto:
	case __NR_sendmsg:
	case __NR_sendmmsg:
	case __NR_connect:
	case __NR_accept:
	case __NR_accept4:
		return classify_descriptor((void *)task_address, first_argument, is_input);
	default:
		return WAIT_OBJECT_NONE;
	}
}

#endif
