// The search query, and the order in which the frames that match it are visited.

// Returns a predicate for `query`, which is case-insensitive text or /regular expression/flags, or
// null if it is empty. Throws a SyntaxError if the regular expression is invalid.
export function createSearchPredicate(query) {
	const regexMatch = /^\/(.+)\/([gimsuv]*)$/.exec(query);
	// With the flag `g`, each test would start at the end of the previous match.
	const pattern = regexMatch ? new RegExp(regexMatch[1], regexMatch[2].replace("g", "")) :
		new RegExp(query.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "i");
	return query ? name => pattern.test(name) : null;
}

// The call tree nodes that have samples and whose frame satisfies `predicate`, widest first. A
// recursive function has only its outermost nodes.
export class MatchList {
	constructor(model, predicate) {
		const { length, label } = model.calls, widths = model.callWidths;
		this.nodes = [];
		for (let node = 1; node < length; node++)
			if (widths[node] && predicate(label[node]) && model.outermostCalls[node])
				this.nodes.push(node);
		this.compareNodes = (a, b) => widths[b] - widths[a] || a - b;
	}

	get length() {
		return this.nodes.length;
	}

	// Returns the index of `node` in the list, or -1.
	findIndex(node) {
		if (!this.nodes.includes(node))
			return -1;
		return this.nodes.reduce((count, other) => count + (this.compareNodes(other, node) < 0), 0);
	}

	// Returns the node that is `offset` (1 or -1) after `node`, wrapping around. If `node` is not
	// in the list, returns the first or the last node.
	findNeighbor(node, offset) {
		const index = this.nodes.sort(this.compareNodes).indexOf(node);
		return this.nodes.at(index < 0 ? Math.min(offset, 0) : (index + offset) % this.length);
	}
}
