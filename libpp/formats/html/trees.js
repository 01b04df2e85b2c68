// Trees as `parent` and `label` arrays indexed by node. Node 0 is the root, and parents precede
// their children.

// Builds a tree in which the children of each node have distinct labels.
export class TreeBuilder {
	constructor(expectedCount) {
		this.parent = [0];
		this.label = [0];
		this.next = [0];
		this.buckets = new Uint32Array(2 ** Math.ceil(Math.log2(expectedCount + 1024)));
	}

	getChild(parent, label) {
		const hash = Math.imul(parent, 0x9e3779b1) ^ Math.imul(label, 0x85ebca6b);
		const bucket = (hash ^ hash >>> 15) & this.buckets.length - 1;
		for (let node = this.buckets[bucket]; node; node = this.next[node])
			if (this.parent[node] === parent && this.label[node] === label)
				return node;
		this.next.push(this.buckets[bucket]);
		this.parent.push(parent);
		return this.buckets[bucket] = this.label.push(label) - 1;
	}

	finishTree() {
		const parent = Uint32Array.from(this.parent), label = Uint32Array.from(this.label);
		return linkChildren({ length: parent.length, parent, label });
	}
}

// Adds arrays with the first `child` and the next `sibling` of each node; 0 if there is none.
export function linkChildren(tree) {
	tree.child = new Uint32Array(tree.length);
	tree.sibling = new Uint32Array(tree.length);
	for (let node = tree.length - 1; node > 0; node--) {
		tree.sibling[node] = tree.child[tree.parent[node]];
		tree.child[tree.parent[node]] = node;
	}
	return tree;
}

// Returns the inclusive count of each node: its `selfCounts` value plus those of its descendants.
export function computeTotals({ parent }, selfCounts) {
	const sums = selfCounts.slice();
	for (let node = sums.length - 1; node > 0; node--)
		sums[parent[node]] += sums[node];
	return sums;
}

// Flags the nodes that have no ancestor with the same key, so that recursion is counted once.
// `getKey` maps a label to a number below `keyCount`.
export function findOutermostNodes({ length, parent, label, child, sibling }, getKey, keyCount) {
	const isOutermost = new Uint8Array(length), active = new Uint32Array(keyCount);
	for (let node = child[0]; node;) {
		isOutermost[node] = !active[getKey(label[node])]++;
		if (child[node]) {
			node = child[node];
			continue;
		}
		for (; node; node = parent[node]) {
			active[getKey(label[node])]--;
			if (sibling[node])
				break;
		}
		node = sibling[node];
	}
	return isOutermost;
}

// Returns flags for `nodes`.
export function flagNodes({ length }, nodes) {
	const flags = new Uint8Array(length);
	for (const node of nodes)
		flags[node] = 1;
	return flags;
}

// Returns flags for `nodes` and their descendants.
export function flagSubtrees(tree, nodes) {
	const flags = flagNodes(tree, nodes);
	for (let node = 1; node < tree.length; node++)
		flags[node] |= flags[tree.parent[node]];
	return flags;
}

// Returns the labels from the root (exclusive) to `node`.
export function getLabelPath({ parent, label }, node) {
	const path = [];
	for (; node; node = parent[node])
		path.push(label[node]);
	return path.reverse();
}
