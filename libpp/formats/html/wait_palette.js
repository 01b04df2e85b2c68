// The colour and the pattern of each thread state.
import { Palette } from "./palette.js";
import { clamp, createElement, prepareCanvas } from "./widgets.js";

const TILE_SIZE = 8, PATTERN_OPACITY = 0.33, MIN_BORDERED_WIDTH = 8;
// SVG path data for one tile of each state's pattern, so that states differ in more than colour.
// None resembles the hatching of unrecorded time.
const STATE_PATTERNS = {
	running: "",
	runnable: "M1.5 0v8M5.5 0v8",
	"cpu-quota": "M0 0l8 8M8 0l-8 8",
	disk: "M2 4a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
	reclaim: "M3.5 0v8M0 3.5h8",
	lock: "M-1-1l10 10M-1 7l2 2M7-1l2 2",
	network: "M1 1.5h1.5M5 5.5h1.5",
	pipe: "M0 1.5h8M0 5.5h8",
	child: "M0 6l4-4l4 4",
	sleep: "M1 3.5h5",
	idle: "M3.5 1v5",
	other: "M1 3.5h5M3.5 1v5",
};

export class WaitPalette extends Palette {
	readColors() {
		super.readColors();
		const style = getComputedStyle(document.documentElement);
		this.states = new Map(Object.entries(STATE_PATTERNS).map(([name, path]) => {
			const color = style.getPropertyValue(`--state-${name}`);
			return [name, { color, pattern: this.createPattern(color, path) }];
		}));
	}

	createPattern(color, path) {
		const tile = createElement("canvas"), context = prepareCanvas(tile, TILE_SIZE, TILE_SIZE);
		const scale = tile.width / TILE_SIZE;
		context.setTransform(scale, 0, 0, scale, 0, 0);
		context.fillStyle = color;
		context.fillRect(0, 0, TILE_SIZE, TILE_SIZE);
		context.strokeStyle = this.text;
		context.globalAlpha = PATTERN_OPACITY;
		context.stroke(new Path2D(path));
		const pattern = context.createPattern(tile, "repeat");
		pattern.setTransform(new DOMMatrix().scale(1 / scale));
		return pattern;
	}

	getCategoryFill(model, category) {
		if (!model.isByState)
			return super.getCategoryFill(model, category);
		return this.states.get(model.data.states[category]).pattern;
	}

	fillNode(context, model, node, box) {
		if (!model.isByState || model.isDifference) {
			super.fillNode(context, model, node, box);
		} else if (model.isWakerFrame(node.frame)) {
			context.fillStyle = this.plain;
			context.fillRect(box.left, box.top, box.width, box.height);
		} else {
			// Running time is last, like self time, so that waits are roughly above their callees.
			const states = model.rankStates(node.counts)
				.sort((a, b) => (a.name === "running") - (b.name === "running"));
			this.fillStates(context, states, box);
			// A border distinguishes the start of a frame from the start of a state.
			context.fillStyle = this.text;
			if (box.width >= MIN_BORDERED_WIDTH)
				context.fillRect(Math.round(box.left), box.top, 1, box.height);
		}
	}

	// Divides a box among `states`, which are {name, fraction}. The first `labelWidth` pixels have
	// no pattern, so that the label is legible.
	fillStates(context, states, { left, top, width, height, labelWidth }) {
		let start = left;
		for (const { name, fraction } of states) {
			const { color, pattern } = this.states.get(name), end = start + fraction * width;
			const patternStart = clamp(Math.round(left + labelWidth), start, end);
			context.fillStyle = color;
			context.fillRect(start, top, patternStart - start, height);
			context.fillStyle = pattern;
			context.fillRect(patternStart, top, end - patternStart, height);
			start = end;
		}
	}

	// Returns a canvas of `width` by `height` pixels that is divided among `states`.
	createStateBar(states, width, height) {
		const canvas = createElement("canvas", "state-bar");
		this.fillStates(prepareCanvas(canvas, width, height), states,
			{ left: 0, top: 0, width, height, labelWidth: 0 });
		return canvas;
	}
}
