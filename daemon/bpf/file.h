/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The fields of the kernel's file structures that the programs read. libbpf relocates them. */
#ifndef BPF_FILE_H
#define BPF_FILE_H
#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct super_block {
	unsigned long s_magic;
};

struct inode {
	unsigned short i_mode;
	struct super_block *i_sb;
	__u32 i_rdev;
};

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct qstr d_name;
};

struct path {
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};
#pragma clang attribute pop

#endif
