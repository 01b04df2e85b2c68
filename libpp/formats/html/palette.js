// The canvas colours, which are read from the CSS variables that page.css sets for each theme.
import { KINDS } from "./data.js";

const SHADE_COUNT = 8;
const VARIABLE_NAMES =
	["text", "faint", "rule", "panel", "accent", "alert", "found", "plain", "neutral", "sans"];

export class Palette {
	// Must be called before anything is drawn, and after the theme changed.
	readColors() {
		const style = getComputedStyle(document.documentElement);
		for (const name of VARIABLE_NAMES)
			this[name] = style.getPropertyValue(`--${name}`).trim();
		const parseColor = name => style.getPropertyValue(`--${name}`).match(/[\d.]+/g).map(Number);
		const makeShades = getShade => Array.from({ length: SHADE_COUNT }, (_, i) => {
			const [hue, saturation, lightness] = getShade(i / (SHADE_COUNT - 1));
			return `hsl(${hue} ${saturation}% ${lightness}%)`;
		});
		this.kinds = KINDS.map(parseColor).map(([hue, saturation, lightness]) =>
			makeShades(i => [hue + 16 * (i - 0.5), saturation, lightness + 7 * (i - 0.5)]));
		[this.more, this.less] = ["more", "less"].map(name => {
			const weak = parseColor(`${name}-weak`), strong = parseColor(name);
			return makeShades(i => weak.map((part, k) => part + i * (strong[k] - part)));
		});
	}

	// Returns the fill style of a timeline category.
	getCategoryFill(model, kind) {
		// In a differential report, colour is reserved for changes.
		if (model.isDifference)
			return this.neutral;
		return this.kinds[kind][SHADE_COUNT / 2];
	}

	// Fills the flame graph box of `node`. A label covers the first `labelWidth` pixels of `box`.
	fillNode(context, model, node, box) {
		context.fillStyle = this.getNodeColor(model, node);
		context.fillRect(box.left, box.top, box.width, box.height);
	}

	// The shade of a kind only distinguishes adjacent boxes. In a differential report, the shade
	// indicates the size of the change.
	getNodeColor(model, node) {
		if (model.isDifference) {
			const { before, after, isNoise } = model.comparison.compareCounts(node.counts);
			const size = Math.abs(after - before) / Math.max(before, after);
			const shades = after > before ? this.more : this.less;
			return isNoise ? this.plain : shades[Math.round(size * (SHADE_COUNT - 1))];
		}
		const func = model.getFunction(node.frame);
		if (func < 0)
			return this.plain;
		const shade = (Math.imul(func, 0x9e3779b1) >>> 16) % SHADE_COUNT;
		return this.kinds[model.data.functions.kind[func]][shade];
	}
}
