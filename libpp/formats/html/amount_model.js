// The model of a profile whose counts are amounts, such as microseconds or bytes. Each sample also
// has the number of samples that were really taken, and may credit a frame other than its leaf.
//
// Its series are groups with one series per profile. The first group has the amounts, and the
// second the numbers of samples taken.
import { decodeTable } from "./data.js";
import { Model } from "./model.js";

export const SAMPLE_COUNT_GROUP = 1;

// Returns, for each sample, the ancestor of its leaf node that is `distances` nodes above it.
function findAncestors({ parent }, leafNodes, distances) {
	return leafNodes.map((node, i) => {
		for (let distance = distances[i]; distance; distance--)
			node = parent[node];
		return node;
	});
}

export class AmountModel extends Model {
	constructor(data) {
		super(data);
		this.amounts = decodeTable(data.amounts, ["state", "selfDistance", "count"]);
		const { selfDistance } = this.amounts;
		this.selfStackNodes = findAncestors(this.stacks, data.samples.node, selfDistance);
		this.selfCallNodes = findAncestors(this.calls, this.leafNodes, selfDistance);
	}

	// Returns the first two groups of series, for the samples whose index satisfies `predicate`.
	createAmountSeries(predicate) {
		const group = this.createSeries(predicate);
		return [...group, ...group.map(series => ({ ...series, weights: this.amounts.count }))];
	}

	// Returns the elements of `counts` that belong to a group of series.
	getSeriesGroup(counts, groupIndex) {
		const { length } = this.data.sides;
		return counts.slice(groupIndex * length, (groupIndex + 1) * length);
	}

	// Returns the mean weight of the samples in `counts` for each profile, up to its element of
	// `limits`. A profile without samples gets the weight of the other.
	getMeanWeights(counts, limits = [Infinity, Infinity]) {
		const [first, second] = this.getSeriesGroup(counts, SAMPLE_COUNT_GROUP).map((count, i) =>
			Math.min(counts[i] / Math.max(count, 1), limits[i]));
		return [first || second, second || first];
	}

	formatCell(amount) {
		return this.formatValue(amount);
	}

	formatValueSuffix() {
		return "";
	}
}
