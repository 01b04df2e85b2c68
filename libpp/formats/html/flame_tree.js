// The nodes of a flame graph. Children are computed lazily, because stacks share few nodes in the
// bottom-up direction, so the full tree would be far larger than the profile.
import { MatchList } from "./search.js";
import { flagNodes, flagSubtrees } from "./trees.js";

// In these modes the root is one function, and all of its call paths are merged.
export const FUNCTION_MODES = ["callers", "callees"];
export const GRAPH_MODES = ["top-down", "bottom-up", ...FUNCTION_MODES];

class FlameNode {
	// `expander` uses `source` to compute the children. `secondCount` is 0 unless two profiles are
	// compared.
	constructor(expander, parent, frame, source, firstCount, secondCount) {
		this.expander = expander;
		this.parent = parent;
		this.depth = parent ? parent.depth + 1 : 0;
		this.frame = frame;
		this.source = source;
		this.firstCount = firstCount;
		this.secondCount = secondCount;
		this.width = firstCount * expander.scales[0] + secondCount * expander.scales[1];
		this.start = 0;
		this.siblingIndex = 0;
		this.cachedChildren = null;
		this.extraCounts = null;
	}

	get counts() {
		const { model } = this.expander;
		if (!this.parent)
			return this.expander.rootCounts;
		const counts = model.isDifference ? [this.firstCount, this.secondCount] : [this.firstCount];
		return counts.concat(this.expander.getExtraCounts(this));
	}

	// The child nodes, sorted by descending width.
	get children() {
		if (!this.cachedChildren) {
			this.cachedChildren = this.expander.expandNode(this).sort((a, b) => b.width - a.width);
			let start = this.start;
			this.cachedChildren.forEach((child, siblingIndex) => {
				child.siblingIndex = siblingIndex;
				child.start = start;
				start += child.width;
			});
		}
		return this.cachedChildren;
	}

	// The frames from the root (exclusive) to this node.
	get path() {
		const frames = [];
		for (let flameNode = this; flameNode.parent; flameNode = flameNode.parent)
			frames.push(flameNode.frame);
		return frames.reverse();
	}

	// Returns flags for the samples that this node counts, or null if it counts all.
	flagSamples() {
		const { expander } = this;
		return this.frame === expander.model.rootFrame ? null : expander.flagSamples(this);
	}

	// Returns the descendant at `path`, or at the longest prefix of `path` that exists.
	findDescendant(path) {
		let flameNode = this;
		for (const frame of path) {
			const next = flameNode.children.find(child => child.frame === frame);
			if (!next)
				break;
			flameNode = next;
		}
		return flameNode;
	}
}

const sumAt = (values, indexes) => indexes.reduce((sum, index) => sum + values[index], 0);

class Expander {
	constructor(model, column) {
		this.model = model;
		this.scales = [model.scales[0], model.scales[1] || 0];
		this.firstCount = model.byCall[0][column];
		this.secondCount = model.isDifference ? model.byCall[1][column] :
			new Float64Array(model.calls.length);
		// The counts of the series that follow those of the profiles.
		this.extraColumns = model.byCall.slice(model.scales.length).map(counts => counts[column]);
	}

	// `callNodes` are the nodes of the model's call tree that the root merges.
	createRoot(frame, source, callNodes) {
		const { byCall, isDifference } = this.model;
		const counts = this.rootCounts = byCall.map(({ total }) => sumAt(total, callNodes));
		return new FlameNode(this, null, frame, source, counts[0], isDifference ? counts[1] : 0);
	}

	// Flags the samples whose stacks pass through one of `callNodes`.
	flagSamplesBelow(callNodes) {
		const flags = flagSubtrees(this.model.calls, callNodes);
		return this.model.leafNodes.map(node => flags[node]);
	}
}

// In this direction, a node's `source` is an index into the model's call tree.
class TopDownExpander extends Expander {
	getExtraCounts(flameNode) {
		return this.extraColumns.map(column => column[flameNode.source]);
	}

	flagSamples(flameNode) {
		return this.flagSamplesBelow([flameNode.source]);
	}

	expandNode(flameNode) {
		const { child, sibling, label } = this.model.calls, { firstCount, secondCount } = this;
		const children = [];
		for (let node = child[flameNode.source]; node; node = sibling[node])
			if (firstCount[node] || secondCount[node])
				children.push(
					new FlameNode(this, flameNode, label[node], node, firstCount[node],
						secondCount[node]));
		return children;
	}
}

// A node's `source` is an array of the call tree nodes that it merges.
class CalleeExpander extends Expander {
	getExtraCounts(flameNode) {
		return this.extraColumns.map(column => sumAt(column, flameNode.source));
	}

	flagSamples(flameNode) {
		return this.flagSamplesBelow(flameNode.source);
	}

	expandNode(flameNode) {
		const { child, sibling, label } = this.model.calls, { firstCount, secondCount } = this;
		const callees = [];
		for (const caller of flameNode.source)
			for (let node = child[caller]; node; node = sibling[node])
				if (firstCount[node] || secondCount[node])
					callees.push(node);
		return Array.from(Map.groupBy(callees, node => label[node]), ([frame, nodes]) =>
			new FlameNode(this, flameNode, frame, nodes, sumAt(firstCount, nodes),
				sumAt(secondCount, nodes)));
	}
}

// In this direction, a node's `source` is the head of a linked list of leaves, which are the call
// tree nodes at which the graph starts. `cursor[leaf]` is the next caller of that leaf to visit.
class InvertedExpander extends Expander {
	// `getFirstNode` maps each of `leaves` to its node in the first row below the root.
	constructor(model, column, leaves, getFirstNode) {
		super(model, column);
		Object.assign(this, { leaves, getFirstNode });
		this.next = new Uint32Array(model.calls.length);
		this.cursor = new Uint32Array(model.calls.length);
		this.childIndexes = new Uint32Array(model.frameCount);
		this.firstLeaf = 0;
		for (const leaf of leaves) {
			this.next[leaf] = this.firstLeaf;
			this.firstLeaf = leaf;
			this.cursor[leaf] = getFirstNode(leaf);
		}
	}

	// Returns the leaves that `flameNode` counts. Its list is consumed when it is expanded.
	findLeaves({ path }) {
		const { parent, label } = this.model.calls;
		return this.leaves.filter(leaf => {
			let node = this.getFirstNode(leaf), depth = 0;
			for (; node && label[node] === path[depth]; node = parent[node])
				depth++;
			return depth === path.length;
		});
	}

	getExtraCounts(flameNode) {
		return flameNode.extraCounts ?? [];
	}

	addExtraCounts(flameNode, leaf) {
		flameNode.extraCounts ??= this.extraColumns.map(() => 0);
		this.extraColumns.forEach((column, i) => {
			flameNode.extraCounts[i] += column[leaf];
		});
	}

	expandNode(flameNode) {
		const { model, next, cursor, childIndexes, scales } = this, { parent, label } = model.calls;
		const children = [];
		for (let leaf = flameNode.source, nextLeaf; leaf; leaf = nextLeaf) {
			nextLeaf = next[leaf];
			if (!cursor[leaf])
				continue;
			const frame = label[cursor[leaf]];
			cursor[leaf] = parent[cursor[leaf]];
			if (!childIndexes[frame])
				childIndexes[frame] = children.push(new FlameNode(this, flameNode, frame, 0, 0, 0));
			const child = children[childIndexes[frame] - 1];
			child.firstCount += this.firstCount[leaf];
			child.secondCount += this.secondCount[leaf];
			if (this.extraColumns.length)
				this.addExtraCounts(child, leaf);
			next[leaf] = child.source;
			child.source = leaf;
		}
		for (const child of children) {
			childIndexes[child.frame] = 0;
			child.width = child.firstCount * scales[0] + child.secondCount * scales[1];
		}
		return children;
	}
}

class BottomUpExpander extends InvertedExpander {
	constructor(model) {
		const first = model.byCall[0].self, last = model.byCall[model.scales.length - 1].self;
		const leaves = [];
		for (let node = 1; node < model.calls.length; node++)
			if (first[node] || last[node])
				leaves.push(node);
		super(model, "self", leaves, leaf => leaf);
	}

	flagSamples(flameNode) {
		const flags = flagNodes(this.model.calls, this.findLeaves(flameNode));
		return this.model.selfCallNodes.map(node => flags[node]);
	}
}

class CallerExpander extends InvertedExpander {
	constructor(model, callNodes) {
		super(model, "total", callNodes, node => model.calls.parent[node]);
	}

	flagSamples(flameNode) {
		return this.flagSamplesBelow(this.findLeaves(flameNode));
	}
}

// `mode` is one of GRAPH_MODES. Only FUNCTION_MODES use `rootFunction`.
export function createRootNode(model, mode, rootFunction) {
	if (mode === "top-down")
		return new TopDownExpander(model, "total").createRoot(model.rootFrame, 0, [0]);
	if (mode === "bottom-up") {
		const expander = new BottomUpExpander(model);
		return expander.createRoot(model.rootFrame, expander.firstLeaf, [0]);
	}
	const { nodes } = new MatchList(model, frame => model.getFunction(frame) === rootFunction);
	const rootFrame = model.getFrame(rootFunction);
	if (mode === "callees")
		return new CalleeExpander(model, "total").createRoot(rootFrame, nodes, nodes);
	const expander = new CallerExpander(model, nodes);
	return expander.createRoot(rootFrame, expander.firstLeaf, nodes);
}
