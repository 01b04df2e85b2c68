// Sample counts for the selected time ranges and filters.
//
// A series is a set of samples of one profile, as {profileIndex, sampleIndexes, weights}. A
// `counts` array has one element per series, and starts with the count of each profile.
import { FILTER_NAMES, FLAG_VALUES, INLINED, KINDS, UNKNOWN } from "./data.js";
import { Comparison } from "./difference.js";
import { formatCount, formatDuration, formatNumber } from "./format.js";
import { TreeBuilder, computeTotals, findOutermostNodes, linkChildren } from "./trees.js";

// After changing `measure` or `filters`, call updateSeries(). After that, or after changing
// `ranges`, call updateCounts() and then countFunctions().
export class Model {
	constructor(data) {
		const { functions, locations } = data;
		this.data = data;
		this.isDifference = data.sides.length === 2;
		this.rootFrame = functions.length * FLAG_VALUES;
		this.truncatedFrame = this.rootFrame + FLAG_VALUES;
		this.groups = []; // The values of the root fields, as {field, nameIndex}.
		this.stacks = linkChildren(data.nodes);
		this.outermostStacks =
			findOutermostNodes(this.stacks, location => locations.func[location], functions.length);
		this.mergeStacks();
		// The nodes of each sample, in `stacks` and in `calls`, that have its self count.
		this.selfStackNodes = data.samples.node;
		this.selfCallNodes = this.leafNodes;
		this.measures = []; // The values to which `measure` can be switched.
		this.ranges = data.sides.map(() => null); // [first, last] step, or null for all
		// A string index, or -1 for all.
		this.filters = Object.fromEntries(FILTER_NAMES.map(name => [name, -1]));
		this.rateUnit = data.nanoseconds ? "CPUs" : "samples/s";
		this.sampleWeights = data.sides.map(({ weight }) => weight);
		this.findMatches(null);
	}

	get frameCount() {
		return this.truncatedFrame + (1 + this.groups.length) * FLAG_VALUES;
	}

	// Flags the nodes of `calls` that are not recursive calls.
	get outermostCalls() {
		return this.cachedOutermostCalls ??= findOutermostNodes(this.calls,
			frame => Math.floor(frame / FLAG_VALUES), this.frameCount / FLAG_VALUES);
	}

	// The function that has the self count of each sample, or -1 if its stack is empty.
	get selfFunctions() {
		const { nodes, locations } = this.data;
		return this.cachedSelfFunctions ??= new Int32Array(this.selfStackNodes).map(node =>
			node ? locations.func[nodes.label[node]] : -1);
	}

	// Returns the value that the filter `name` tests in the sample at `index`.
	getFilterValue(name, index) {
		const { samples, tasks, functions } = this.data;
		if (name === "image")
			return functions.image[this.selfFunctions[index]];
		return tasks[name][samples.task[index]];
	}

	// The distinct values of each filter.
	get filterValues() {
		if (!this.cachedFilterValues) {
			const { tasks, functions } = this.data, images = new Set();
			for (const func of this.selfFunctions)
				if (func >= 0)
					images.add(functions.image[func]);
			this.cachedFilterValues = { service: [...new Set(tasks.service)],
				command: [...new Set(tasks.command)], image: [...images] };
		}
		return this.cachedFilterValues;
	}

	getFilterText(value) {
		return this.data.strings[value] || "[unknown]";
	}

	get activeFilters() {
		return FILTER_NAMES.filter(name => this.filters[name] >= 0);
	}

	// Returns whether `names`, which has a service and a command as text, passes those filters.
	passesTaskFilters(names) {
		return this.activeFilters.every(name =>
			name === "image" || names[name] === this.data.strings[this.filters[name]]);
	}

	// Returns a series for each profile, of the samples that pass the filters and whose index
	// satisfies `predicate`.
	createSeries(predicate) {
		const { samples, sides } = this.data, { filters, activeFilters } = this;
		const passesFilters = i => !activeFilters.length ||
			activeFilters.every(name => this.getFilterValue(name, i) === filters[name]);
		return sides.map((_, profileIndex) => {
			const indexes = new Uint32Array(samples.length);
			let length = 0;
			for (let i = 0; i < samples.length; i++)
				if (samples.profileIndex[i] === profileIndex && predicate(i) && passesFilters(i))
					indexes[length++] = i;
			const sampleIndexes = indexes.slice(0, length);
			return { profileIndex, sampleIndexes, weights: samples.count };
		});
	}

	updateSeries() {
		this.series = this.createSeries(() => true);
	}

	// Adds a level to `builder` for each root field, and returns the node of each task.
	addGroupNodes(builder) {
		const { tasks, rootFields } = this.data;
		let taskNodes = new Uint32Array(tasks.length);
		for (const [level, field] of rootFields.entries()) {
			const frames = new Map();
			taskNodes = taskNodes.map((parent, task) => {
				const nameIndex = tasks[level][task];
				if (!frames.has(nameIndex)) {
					frames.set(nameIndex, this.frameCount);
					this.groups.push({ field, nameIndex });
				}
				return builder.getChild(parent, frames.get(nameIndex));
			});
		}
		return taskNodes;
	}

	// Builds the call tree, in which all locations of a function are merged into one frame.
	mergeStacks() {
		const { samples, locations, nodes } = this.data;
		const builder = new TreeBuilder(nodes.length), byTop = new Map();
		const taskNodes = this.addGroupNodes(builder);
		for (let i = 0; i < samples.length; i++) {
			let top = taskNodes[samples.task[i]];
			if (samples.truncated[i])
				top = builder.getChild(top, this.truncatedFrame);
			if (!byTop.has(top))
				byTop.set(top, []);
			byTop.get(top).push(i);
		}
		const visitedRoot = new Uint32Array(nodes.length);
		const mergedNodes = new Uint32Array(nodes.length);
		const path = [];
		this.leafNodes = new Uint32Array(samples.length);
		for (const [top, members] of byTop) {
			for (const i of members) {
				let node = samples.node[i];
				for (; node && visitedRoot[node] !== top; node = nodes.parent[node])
					path.push(node);
				let mergedNode = node ? mergedNodes[node] : top;
				while (path.length) {
					node = path.pop();
					const location = nodes.label[node];
					const frame = locations.func[location] * FLAG_VALUES +
						locations.flags[location] % FLAG_VALUES;
					mergedNode = builder.getChild(mergedNode, frame);
					visitedRoot[node] = top;
					mergedNodes[node] = mergedNode;
				}
				this.leafNodes[i] = mergedNode;
			}
		}
		this.calls = builder.finishTree();
	}

	// Sums the selected samples of a series by the key that `keyOfSample` maps them to. If `mask`
	// is given, only the samples that it flags are counted.
	sumSamples({ profileIndex, sampleIndexes, weights }, keyOfSample, keyCount, mask) {
		const { step } = this.data.samples, sums = new Float64Array(keyCount);
		const [first, last] = this.ranges[profileIndex] ?? [0, Infinity];
		for (let k = 0; k < sampleIndexes.length; k++) {
			const i = sampleIndexes[k];
			if (step[i] >= first && step[i] <= last && (!mask || mask[i]))
				sums[keyOfSample[i]] += weights[i];
		}
		return sums;
	}

	// Returns the self and total counts of the nodes of `tree`, for each series.
	countNodes(tree, leafNodes, selfNodes, mask) {
		return this.series.map(series => {
			const sumByNode = nodes => this.sumSamples(series, nodes, tree.length, mask);
			const byLeaf = sumByNode(leafNodes);
			const self = selfNodes === leafNodes ? byLeaf : sumByNode(selfNodes);
			return { self, total: computeTotals(tree, byLeaf) };
		});
	}

	// Aggregates the stack counts by the key that `keyOfLocation` maps each location to.
	countKeys(byStack, keyOfLocation, keyCount, isOutermost) {
		const { label } = this.stacks;
		return byStack.map(counts => {
			const self = new Float64Array(keyCount), total = new Float64Array(keyCount);
			for (let node = 1; node < label.length; node++) {
				const key = keyOfLocation[label[node]];
				self[key] += counts.self[node];
				if (isOutermost[node])
					total[key] += counts.total[node];
			}
			return { self, total };
		});
	}

	updateCounts() {
		this.byCall = this.countNodes(this.calls, this.leafNodes, this.selfCallNodes);
		this.totals = this.byCall.map(counts => counts.total[0]);
		this.unmaskedCounts = this.cachedCallWidths = null;
		this.comparison = this.isDifference ? new Comparison(this) : null;
		// A frame's width is the sum of its counts times these scales. In a differential report,
		// that is its mean value in the two profiles.
		this.scales = this.comparison?.scales.map(scale => scale / 2) ?? [1];
	}

	// Sets `byStack` and `byFunction` from the samples that `mask` flags; null means all.
	countFunctions(mask) {
		const { samples, locations, functions } = this.data;
		const computeCounts = () => {
			const byStack = this.countNodes(this.stacks, samples.node, this.selfStackNodes, mask);
			const byFunction =
				this.countKeys(byStack, locations.func, functions.length, this.outermostStacks);
			return { byStack, byFunction };
		};
		Object.assign(this, mask ? computeCounts() : this.unmaskedCounts ??= computeCounts());
	}

	// Returns the self count of each function in each profile, regardless of any mask.
	countSelfByFunction() {
		const { sides, functions } = this.data;
		return sides.map((_, profileIndex) =>
			this.sumSamples(this.series[profileIndex], this.selfFunctions, functions.length));
	}

	getRecordedSeconds(profileIndex) {
		const [first, last] = this.ranges[profileIndex] ?? [0, Infinity];
		return this.data.sides[profileIndex].steps.slice(first, last + 1)
			.reduce((sum, { seconds }) => sum + seconds, 0);
	}

	// Returns the source lines of `func` that have samples, as {file, line, self, total}.
	getLines(func) {
		const { locations, strings } = this.data;
		const lines = [null], lineIndexes = new Map(), keys = new Uint32Array(locations.length);
		for (let i = 0; i < locations.length; i++) {
			if (locations.func[i] !== func)
				continue;
			const line = { file: strings[locations.file[i]], line: locations.line[i] };
			const name = `${locations.file[i]}:${line.line}`;
			if (!lineIndexes.has(name))
				lineIndexes.set(name, lines.push(line) - 1);
			keys[i] = lineIndexes.get(name);
		}
		const counts = this.countKeys(this.byStack, keys, lines.length,
			findOutermostNodes(this.stacks, location => keys[location], lines.length));
		for (const key of lineIndexes.values()) {
			lines[key].self = counts.map(({ self }) => self[key]);
			lines[key].total = counts.map(({ total }) => total[key]);
		}
		return lines.filter(line => line?.total.some(Boolean));
	}

	// The width of each node of `calls`.
	get callWidths() {
		if (!this.cachedCallWidths) {
			const widths = this.cachedCallWidths = new Float64Array(this.calls.length);
			this.scales.forEach((scale, profileIndex) => {
				const { total } = this.byCall[profileIndex];
				for (let node = 0; node < widths.length; node++)
					widths[node] += scale * total[node];
			});
		}
		return this.cachedCallWidths;
	}

	getWidth(counts) {
		return this.scales.reduce((sum, scale, profileIndex) =>
			sum + scale * counts[profileIndex], 0);
	}

	// Flags the strings that satisfy `predicate`, and the samples whose stacks contain such a name.
	findMatches(predicate) {
		this.found = this.matchingSamples = null;
		if (!predicate)
			return;
		const { strings } = this.data, { length, parent, label } = this.calls;
		this.found = new Uint8Array(strings.length);
		for (let i = 0; i < strings.length; i++)
			this.found[i] = predicate(strings[i]);
		this.truncatedMatches = predicate(this.getFrameName(this.truncatedFrame));
		const hasMatch = new Uint8Array(length);
		for (let node = 1; node < length; node++)
			hasMatch[node] = hasMatch[parent[node]] || this.isMatch(label[node]);
		this.matchingSamples = this.leafNodes.map(node => hasMatch[node]);
	}

	isMatch(frame) {
		if (frame === this.truncatedFrame)
			return this.truncatedMatches;
		return frame !== this.rootFrame && this.found[this.getNameIndex(frame)] === 1;
	}

	countMatches() {
		return this.series.map(series => this.sumSamples(series, this.matchingSamples, 2)[1]);
	}

	get categoryCount() {
		return KINDS.length;
	}

	// Returns the timeline category of the sample at `index`: the kind of its leaf frame.
	getCategory(index) {
		const { samples, nodes, locations, functions } = this.data, node = samples.node[index];
		return node ? functions.kind[locations.func[nodes.label[node]]] : UNKNOWN;
	}

	// Returns an array for each step of a profile: the sample counts by category, followed by the
	// count of samples that match the search.
	countSteps(profileIndex) {
		const { samples, sides } = this.data, { sampleIndexes } = this.series[profileIndex];
		const steps = sides[profileIndex].steps.map(() => new Float64Array(this.categoryCount + 1));
		for (let k = 0; k < sampleIndexes.length; k++) {
			const i = sampleIndexes[k], counts = steps[samples.step[i]];
			counts[this.getCategory(i)] += samples.count[i];
			if (this.matchingSamples?.[i])
				counts[this.categoryCount] += samples.count[i];
		}
		return steps;
	}

	// Returns the function index of `frame`, or -1 for the root, a group or the truncation marker.
	getFunction(frame) {
		return frame < this.rootFrame ? Math.floor(frame / FLAG_VALUES) : -1;
	}

	getFrame(func) {
		return func * FLAG_VALUES + (this.data.functions.inlined[func] ? INLINED : 0);
	}

	getFlags(frame) {
		return frame % FLAG_VALUES;
	}

	getGroup(frame) {
		return this.groups[(frame - this.truncatedFrame) / FLAG_VALUES - 1];
	}

	getNameIndex(frame) {
		const func = this.getFunction(frame);
		return func < 0 ? this.getGroup(frame).nameIndex : this.data.functions.name[func];
	}

	getFrameName(frame) {
		if (frame === this.rootFrame)
			return "all";
		if (frame === this.truncatedFrame)
			return "[truncated]";
		return this.data.strings[this.getNameIndex(frame)] || "[unknown]";
	}

	// Returns the typical weight of the samples in a `counts` argument, for each profile.
	getSampleWeights() {
		return this.sampleWeights;
	}

	formatValue(count) {
		return formatCount(count, "sample");
	}

	// Formats a height in the timeline, which is in `rateUnit`.
	formatRate(rate) {
		return `${rate < 100 ? rate.toFixed(2) : formatNumber(Math.round(rate))} ${this.rateUnit}`;
	}

	// Formats `count` for a table cell.
	formatCell(count) {
		return formatNumber(count);
	}

	// Returns the text that follows the value and the percentage of `count` in a caption.
	formatValueSuffix(count) {
		const seconds = count * this.data.nanoseconds / 1e9;
		return seconds ? `, ${formatDuration(seconds)} of CPU` : "";
	}

	// Returns lines of text that subdivide `counts`.
	formatBreakdown() {
		return [];
	}

	// Returns lines of text that subdivide an element of the result of countSteps().
	formatStepBreakdown() {
		return [];
	}
}
