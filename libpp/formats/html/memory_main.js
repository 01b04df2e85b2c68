// The entry point of a memory page. It adds the usage to each timeline, as a line.
import { formatSize } from "./format.js";
import { MemoryModel } from "./memory_model.js";
import { Palette } from "./palette.js";
import { HEADROOM, Timeline } from "./timeline.js";
import { Viewer, startViewer } from "./viewer.js";

class MemoryTimeline extends Timeline {
	updateCounts() {
		this.usage = this.model.getUsageByStep(this.profileIndex);
		this.maxUsage = Math.max(...this.usage);
		super.updateCounts();
	}

	formatScale() {
		const bars = `bars: acquired, ${super.formatScale()}`;
		return this.maxUsage ? `${bars}; line: usage, up to ${formatSize(this.maxUsage)}` : bars;
	}

	formatStepDetails(step) {
		const usage = this.usage[this.steps.indexOf(step)];
		return [...this.maxUsage ? [`usage ${formatSize(usage)}`] : [],
			...super.formatStepDetails(step)];
	}

	drawOverlays(context, baseline) {
		context.beginPath();
		for (const [i, step] of this.maxUsage ? this.steps.entries() : []) {
			const y = baseline - this.usage[i] / this.maxUsage * (baseline - HEADROOM);
			const followsGap = this.gaps.some(({ to }) => to === step.slot + step.from);
			context[followsGap ? "moveTo" : "lineTo"](this.slotToX(step.slot + step.from), y);
			context.lineTo(this.slotToX(step.slot + step.to), y);
		}
		context.strokeStyle = this.palette.text;
		context.stroke();
		super.drawOverlays(context, baseline);
	}
}

class MemoryViewer extends Viewer {
	createTimeline(...parameters) {
		return new MemoryTimeline(...parameters);
	}
}

startViewer(data => new MemoryViewer(new MemoryModel(data), new Palette()));
