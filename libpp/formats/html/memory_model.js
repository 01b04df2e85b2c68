// The model of a memory profile. Its counts are bytes, in the step in which they were acquired.
import { AmountModel } from "./amount_model.js";
import { decodeTable } from "./data.js";
import { formatSize } from "./format.js";

export class MemoryModel extends AmountModel {
	constructor(data) {
		super(data);
		this.usage = decodeTable(data.usage, ["task", "profileIndex", "step", "count"]);
	}

	updateSeries() {
		this.series = this.createAmountSeries(() => true);
	}

	getSampleWeights(counts) {
		return this.getMeanWeights(counts);
	}

	// A stack ends in the fault handler or the allocator, so the credited frame gives the category.
	getCategory(index) {
		const func = this.selfFunctions[index];
		return func < 0 ? super.getCategory(index) : this.data.functions.kind[func];
	}

	// Returns the usage of the filtered tasks at the end of each step of a profile.
	getUsageByStep(profileIndex) {
		const { usage, data: { sides, step, strings, tasks } } = this;
		const { steps } = sides[profileIndex], changes = new Float64Array(steps.length);
		const stepIndexes = new Map(steps.map(({ time }, i) => [(time - steps[0].time) / step, i]));
		for (let row = 0; row < usage.length; row++) {
			const task = usage.task[row];
			const names =
				{ service: strings[tasks.service[task]], command: strings[tasks.command[task]] };
			if (usage.profileIndex[row] !== profileIndex || !this.passesTaskFilters(names))
				continue;
			const continuesTask = usage.task[row - 1] === task &&
				usage.profileIndex[row - 1] === profileIndex;
			// A process can end in a gap of the recording, which has no step.
			const index = stepIndexes.get(usage.step[row]) ??
				steps.findIndex(({ time }) => time > steps[0].time + usage.step[row] * step);
			changes[index] += usage.count[row] - (continuesTask ? usage.count[row - 1] : 0);
		}
		let bytes = 0;
		return changes.map(change => bytes += change);
	}

	formatValue(bytes) {
		return formatSize(bytes);
	}

	formatRate(bytesPerSecond) {
		return `${formatSize(bytesPerSecond)}/s`;
	}
}
