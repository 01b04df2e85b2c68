// The counts of one profile over time. Dragging selects a range of steps.
import { addKeyHandlers, clamp, createElement } from "./widgets.js";
import { getElement, prepareCanvas, throttleToFrame } from "./widgets.js";
import { hideTooltip, showTooltip } from "./widgets.js";
import { PROFILE_TITLES, formatDuration, formatTimestamp } from "./format.js";

export const HEADROOM = 3;
const AXIS_HEIGHT = 18, LABEL_WIDTH = 110;
// The maximum width of a gap in the recording, as a fraction of the total width of all steps.
const MAX_GAP_FRACTION = 0.15;
const MAX_TOOLTIP_KILLS = 10;

export class Timeline {
	// `onSelect` is called with [first, last] or null, and with the kind of input: "drag" while a
	// drag is in progress, "key", or null.
	constructor(model, profileIndex, palette, onSelect) {
		Object.assign(this, { model, profileIndex, palette, onSelect },
			model.data.sides[profileIndex]);
		this.length = model.data.step;
		this.range = this.dragStart = null;
		this.pointer = null; // The last pointer event, while a tooltip is due.
		this.layOutSteps();

		const box = getElement("timeline").content.firstElementChild.cloneNode(true);
		getElement("timelines").append(box);
		[this.title, this.caption, this.tags, this.copy, this.clear, this.plot, this.canvas] =
			["h2", "output", "code", ".copy", ".clear", ".plot", "canvas"].map(name =>
				box.querySelector(name));
		this.title.textContent = model.isDifference ? PROFILE_TITLES[profileIndex] : "Timeline";
		this.redraw = throttleToFrame(() => this.drawView());
		new ResizeObserver(this.redraw).observe(this.plot);
		this.addListeners();
	}

	// Sets each step's `slot` on the axis and its recorded `parts`, as intervals within [0, 1].
	layOutSteps() {
		const { steps, spans, length } = this, maxGap = MAX_GAP_FRACTION * steps.length;
		let slot = 0, span = 0;
		steps.forEach((step, i) => {
			step.slot = i && slot + Math.min((step.time - steps[i - 1].time) / length - 1, maxGap);
			slot = step.slot + 1;
			const toFraction = ms => clamp((ms / 1000 - step.time) / length, 0, 1);
			while (span < spans.length && toFraction(spans[span][1]) === 0)
				span++;
			step.parts = [];
			for (let k = span; k < spans.length && toFraction(spans[k][0]) < 1; k++)
				step.parts.push(spans[k].map(toFraction));
			if (!step.parts.length)
				step.parts.push([0, 1]);
			step.from = step.parts[0][0];
			step.to = step.parts.at(-1)[1];
		});
		// The axis spans the first to the last recorded instant.
		this.origin = steps[0].from;
		this.extent = slot - 1 + steps.at(-1).to - this.origin;
		this.gaps = steps.slice(1).map((next, i) => ({
			from: steps[i].slot + steps[i].to,
			to: next.slot + next.from,
			seconds: next.time - steps[i].time + (next.from - steps[i].to) * length,
		})).filter(gap => gap.seconds > 0);
	}

	// The caller then sets `axisPeak`, the rate at the top of the plot, from `peak`.
	updateCounts() {
		const unit = this.model.data.nanoseconds / 1e9 || 1;
		this.model.countSteps(this.profileIndex).forEach((counts, i) => {
			const step = this.steps[i];
			step.counts = counts;
			step.total = counts.slice(0, -1).reduce((a, b) => a + b);
			step.perSample = unit / (step.seconds || this.length);
		});
		// A step with little recorded time has a noisy rate, so it must not determine the scale.
		const maxSeconds = this.steps.reduce((seconds, step) => Math.max(seconds, step.seconds), 0);
		const getPeakRate = steps =>
			steps.reduce((top, step) => Math.max(top, step.total * step.perSample), 0);
		this.peak = getPeakRate(this.steps.filter(step => step.seconds >= maxSeconds / 4)) ||
			getPeakRate(this.steps);
		this.updateCaption();
		this.redraw();
	}

	formatScale() {
		return `up to ${this.model.formatRate(this.peak)}`;
	}

	// Returns the lines of the tooltip of `step` that follow its total.
	formatStepDetails(step) {
		const kills = this.getOomKills(step).slice(0, MAX_TOOLTIP_KILLS);
		return [...this.model.formatStepBreakdown(step.counts),
			...kills.map(({ service, command, pid }) =>
				`OOM kill: ${service} (pid ${pid}, ${command})`)];
	}

	slotToX(slot) {
		return (slot - this.origin) / this.extent * this.pixels;
	}

	getSlot(event) {
		const x = event.clientX - this.plot.getBoundingClientRect().left;
		return this.origin + x / this.plot.clientWidth * this.extent;
	}

	// Returns [first, last] of the steps between axis positions `a` and `b`, or null within a gap.
	findStepRange(a, b) {
		const first = this.steps.findIndex(step => step.slot + 1 > Math.min(a, b));
		const last = this.steps.findLastIndex(step => step.slot <= Math.max(a, b));
		return first >= 0 && first <= last ? [first, last] : null;
	}

	showRange(range) {
		this.range = range;
		[this.anchor, this.head] = range ?? [-1, -1];
		this.updateCaption();
		this.redraw();
	}

	selectRange(range, input = null) {
		this.showRange(range);
		this.onSelect(range, input);
	}

	moveHead(to, extend) {
		const head = clamp(to, 0, this.steps.length - 1);
		const anchor = extend && this.range ? this.anchor : head;
		this.selectRange([Math.min(anchor, head), Math.max(anchor, head)], "key");
		Object.assign(this, { anchor, head });
	}

	addListeners() {
		const { plot } = this;
		const dragTo = (event, input) =>
			this.selectRange(this.findStepRange(this.dragStart, this.getSlot(event)), input);
		const clearPointer = () => {
			this.pointer = null;
			hideTooltip();
		};
		plot.addEventListener("pointerdown", event => {
			if (event.button)
				return;
			plot.setPointerCapture(event.pointerId);
			this.dragStart = this.getSlot(event);
			clearPointer();
		});
		plot.addEventListener("pointermove", event =>
			this.dragStart === null ? this.showStepTooltip(event) : dragTo(event, "drag"));
		plot.addEventListener("lostpointercapture", () => {
			this.dragStart = null;
			this.onSelect(this.range, null);
		});
		plot.addEventListener("pointerup", event => this.dragStart !== null && dragTo(event, null));
		plot.addEventListener("pointerleave", clearPointer);
		document.addEventListener("scroll", clearPointer);
		plot.addEventListener("dblclick", () => this.selectRange(null));
		this.clear.addEventListener("click", () => this.selectRange(null));
		this.copy.addEventListener("click", () => this.copyTags());
		addKeyHandlers(plot, {
			ArrowLeft: event =>
				this.moveHead(this.range ? this.head - 1 : Infinity, event.shiftKey),
			ArrowRight: event => this.moveHead(this.head + 1, event.shiftKey),
			Home: event => this.moveHead(0, event.shiftKey),
			End: event => this.moveHead(Infinity, event.shiftKey),
			Escape: () => Boolean(this.range) && this.selectRange(null),
		});
	}

	// Unlike navigator.clipboard, execCommand() also works in a page that is served without TLS.
	copyTags() {
		getSelection().selectAllChildren(this.tags);
		document.execCommand("copy");
	}

	showStepTooltip(event) {
		this.pointer = event;
		const slot = this.getSlot(event), step = this.steps.find(next => next.slot + 1 > slot);
		const gap = this.gaps.find(({ from, to }) => from <= slot && slot < to);
		if (gap)
			showTooltip(event, "not recorded", `for ${formatDuration(gap.seconds)}`);
		else if (step)
			showTooltip(event, formatTimestamp(step.time, step.offset).replace("T", " "),
				`${this.model.formatValue(step.total)}, ` +
					this.model.formatRate(step.total * step.perSample),
				...this.formatStepDetails(step),
				`${formatDuration(step.seconds)} of ${formatDuration(this.length)} recorded`);
	}

	updateCaption() {
		const steps = this.range ? this.steps.slice(this.range[0], this.range[1] + 1) : this.steps;
		const first = steps[0], last = steps.at(-1);
		const sumField = name => steps.reduce((total, step) => total + step[name], 0);
		// The report's since: or until: bound may be inside a step.
		const since = Math.floor(first.time + first.from * this.length);
		const until = Math.ceil(last.time + last.to * this.length);
		this.tags.replaceChildren(
			createElement("span", "", `since:${formatTimestamp(since, first.offset)}`), " ",
			createElement("span", "", `until:${formatTimestamp(until, last.offset)}`));
		this.clear.disabled = !this.range;
		this.caption.textContent = this.range ?
			`${this.model.formatValue(sumField("total"))} in ` +
				formatDuration(sumField("seconds")) :
			`${this.formatScale()}, in steps of ${formatDuration(this.length)}; ` +
				"drag to select a range";
	}

	drawView() {
		const { clientWidth: width, clientHeight: height } = this.plot;
		const baseline = height - AXIS_HEIGHT;
		const context = prepareCanvas(this.canvas, width, height);
		this.pixels = width;
		context.font = `11px ${this.palette.sans}`;
		context.strokeStyle = this.palette.rule;
		context.beginPath();
		for (let x = -baseline; x < width; x += 6) {
			context.moveTo(x, baseline);
			context.lineTo(x + baseline, 0);
		}
		context.stroke();
		for (const step of this.steps)
			for (const part of step.parts)
				this.drawBar(context, step,
					part.map(fraction => this.slotToX(step.slot + fraction)), baseline);
		if (this.range)
			this.drawRange(context, width, baseline);
		this.drawOverlays(context, baseline);
		this.drawLabels(context, width, baseline);
		if (this.pointer)
			this.showStepTooltip(this.pointer);
	}

	// Areas without a bar keep the hatched background.
	drawBar(context, step, [from, to], baseline) {
		const left = Math.round(from), width = Math.max(Math.round(to) - left, 1);
		const scale = (baseline - HEADROOM) / Math.max(this.axisPeak / step.perSample, step.total);
		const inner = width > 4 ? width - 1 : width, searching = Boolean(this.model.found);
		context.clearRect(left, 0, width, baseline);
		context.fillStyle = this.palette.rule;
		context.fillRect(left, baseline, width, 1);
		context.globalAlpha = searching ? 0.35 : 1;
		let top = baseline;
		step.counts.slice(0, -1).forEach((count, category) => {
			top -= count * scale;
			context.fillStyle = this.palette.getCategoryFill(this.model, category);
			context.fillRect(left, top, inner, count * scale);
		});
		context.globalAlpha = 1;
		context.fillStyle = this.palette.found;
		context.fillRect(left, baseline, inner, -step.counts.at(-1) * scale);
	}

	// Returns the OOM kills in `step` that pass the service and command filters.
	getOomKills(step) {
		return this.oomKills.filter(kill => kill.time >= step.time &&
			kill.time < step.time + this.length && this.model.passesTaskFilters(kill));
	}

	// Marks the steps that have an OOM kill.
	drawOverlays(context, baseline) {
		context.fillStyle = this.palette.alert;
		for (const step of this.steps.filter(other => this.getOomKills(other).length)) {
			const x = Math.round(this.slotToX(step.slot + (step.from + step.to) / 2));
			context.fillRect(x - 1, 0, 2, baseline);
			context.fillRect(x - 4, 0, 8, 6);
		}
	}

	drawRange(context, width, baseline) {
		const left = Math.max(Math.round(this.slotToX(this.steps[this.range[0]].slot)), 0);
		const right = Math.min(Math.round(this.slotToX(this.steps[this.range[1]].slot + 1)), width);
		context.globalAlpha = 0.65;
		context.fillStyle = this.palette.panel;
		context.fillRect(0, 0, left, baseline);
		context.fillRect(right, 0, width - right, baseline);
		context.globalAlpha = 1;
		context.strokeStyle = this.palette.accent;
		context.strokeRect(left + 0.5, 0.5, right - left - 1, baseline);
	}

	drawLabels(context, width, baseline) {
		const { steps } = this, days = steps.at(-1).time - steps[0].time >= 86400;
		context.fillStyle = this.palette.faint;
		for (const gap of this.gaps) {
			const [left, right] = [this.slotToX(gap.from), this.slotToX(gap.to)];
			const label = `${formatDuration(gap.seconds)} gap`;
			const labelWidth = context.measureText(label).width;
			if (right - left > labelWidth)
				context.fillText(label, (left + right - labelWidth) / 2, baseline / 2);
		}
		let nextFreeX = 0;
		for (const step of steps) {
			const x = Math.round(this.slotToX(step.slot));
			if (x < nextFreeX || x > width - LABEL_WIDTH / 2)
				continue;
			const text = formatTimestamp(step.time, step.offset);
			context.fillRect(x, baseline, 1, 5);
			context.fillText(days ? text.slice(5, 16).replace("T", " ") : text.slice(11, 19),
				x + 3, baseline + 11);
			nextFreeX = x + LABEL_WIDTH;
		}
	}
}
