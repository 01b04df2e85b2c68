// The model of a profile that has waits. Its counts are microseconds of thread time.
//
// After the groups of series that AmountModel has, it has one with the time in each element of
// `states`.
import { AmountModel, SAMPLE_COUNT_GROUP } from "./amount_model.js";
import { formatDuration } from "./format.js";

const FIRST_STATE_GROUP = 2;
const TIME_UNITS = [["s", 1e6], ["ms", 1e3], ["µs", 1]];

export class WaitModel extends AmountModel {
	constructor(data) {
		super(data);
		this.presentStates = [...new Set(this.amounts.state)].sort((a, b) => a - b);
		// Measures have the names of measure_get_name() in C.
		this.measures = data.measure === "wakers" ? [] : ["cpu", "off-cpu", "wall"];
	}

	updateSeries() {
		const { amounts, measure } = this;
		// The states that have samples in this measure, as indexes into `data.states`.
		this.states = this.presentStates.filter(state => measure === "wall" ||
			(this.data.states[state] === "running") === (measure === "cpu"));
		this.isByState = measure !== "cpu";
		this.rateUnit = this.isByState ? "threads" : "CPUs";
		this.series = [...this.createAmountSeries(i => this.states.includes(amounts.state[i])),
			...this.states.flatMap(state => this.createSeries(i => amounts.state[i] === state))];
	}

	updateCounts() {
		this.weightLimits = null;
		super.updateCounts();
	}

	get categoryCount() {
		return this.isByState ? this.data.states.length : super.categoryCount;
	}

	getCategory(index) {
		return this.isByState ? this.amounts.state[index] : super.getCategory(index);
	}

	// Returns the largest weight that the noise test assumes for a wait of each profile.
	computeWeightLimits() {
		const { waitSeconds, thinningRate } = this.data.difference;
		return this.getSeriesGroup(this.totals, SAMPLE_COUNT_GROUP).map((sampleCount, i) => {
			const isThinned = sampleCount > thinningRate * this.getRecordedSeconds(i);
			return Math.max(waitSeconds * 1e6, isThinned ? 2 * this.totals[i] / sampleCount : 0);
		});
	}

	// For waits, this follows get_wait_weight() in C. CPU samples have the mean weight of all.
	getSampleWeights(counts) {
		if (!this.isByState)
			return this.getMeanWeights(this.totals);
		return this.getMeanWeights(counts, this.weightLimits ??= this.computeWeightLimits());
	}

	// Returns {name, times, fraction} for each element of `states`. `times` has the state's time in
	// each profile, and `fraction` is its part of the width of `counts`.
	splitByState(counts) {
		const width = this.getWidth(counts);
		return this.states.map((state, i) => {
			const times = this.getSeriesGroup(counts, FIRST_STATE_GROUP + i);
			const fraction = width && this.getWidth(times) / width;
			return { name: this.data.states[state], times, fraction };
		});
	}

	// Like splitByState(), but omits the states without time, and sorts by descending fraction.
	rankStates(counts) {
		return this.splitByState(counts).filter(({ fraction }) => fraction)
			.sort((a, b) => b.fraction - a.fraction);
	}

	// Returns whether `frame` joins a wait to the stack of its waker.
	isWakerFrame(frame) {
		const { functions, strings, wakerImage } = this.data, func = this.getFunction(frame);
		return func >= 0 && strings[functions.image[func]] === wakerImage;
	}

	formatValue(microseconds) {
		const rounded = Number(microseconds.toPrecision(3));
		if (!rounded || rounded >= 1e9)
			return formatDuration(microseconds / 1e6);
		const [unit, size] = TIME_UNITS.find(([, unitSize]) => rounded >= unitSize);
		return `${rounded / size} ${unit}`;
	}

	// Formats the time in each profile.
	formatTimes(times) {
		return times.map(time => this.formatValue(time)).join(" → ");
	}

	formatBreakdown(counts) {
		if (!this.isByState)
			return [];
		return this.rankStates(counts).map(({ name, times }) =>
			`${name} ${this.formatTimes(times)}`);
	}

	formatStepBreakdown(counts) {
		if (!this.isByState)
			return [];
		return this.states.filter(state => counts[state]).sort((a, b) => counts[b] - counts[a])
			.map(state => `${this.data.states[state]} ${this.formatValue(counts[state])}`);
	}
}
