// The comparison of two profiles in the selected ranges. It follows libpp/model/difference.c and
// speed_ratio.c, whose constants html.c passes as `data.difference`.

// Returns the likelihood ratio statistic for the hypothesis that two Poisson rates are equal. An
// exposure is the expected number of samples per unit of the value.
function computeDeviance(before, after, firstExposure, secondExposure) {
	const pooled =
		(before * firstExposure + after * secondExposure) / (firstExposure + secondExposure);
	const getTerm = (value, exposure) =>
		value > 0 ? 2 * value * exposure * Math.log(value / pooled) : 0;
	return getTerm(before, firstExposure) + getTerm(after, secondExposure);
}

export class Comparison {
	// The `totals` of `model` must be up to date.
	constructor(model) {
		const { data, ranges, totals } = model, { unit } = data.difference;
		Object.assign(this, { model, parameters: data.difference });
		// "share", "rate", "seconds" or "bytes". Parts of runs may differ in length, and use rates.
		this.unit = unit === "seconds" && ranges.some(Boolean) ? "rate" : unit;
		// The value of one count of each profile.
		this.scales = data.sides.map(({ runCount }, profileIndex) => {
			if (this.unit === "share")
				return totals[profileIndex] && 100 / totals[profileIndex];
			if (this.unit === "bytes")
				return data.difference.bytesPerCount[profileIndex];
			const divisor =
				this.unit === "seconds" ? runCount : model.getRecordedSeconds(profileIndex);
			return divisor && data.nanoseconds / 1e9 / divisor;
		});
		const isCpuCost = ["rate", "seconds"].includes(this.unit) && !model.isByState;
		this.speedRatio = isCpuCost ? this.estimateSpeedRatio() : 1;
		this.tolerance = isCpuCost ? this.computeCpuTolerance() : this.parameters.tolerance;
	}

	// This follows profile_get_noise_tolerance() in C.
	computeCpuTolerance() {
		const { model, parameters: { tolerance, shortRunVariance } } = this;
		const seconds = Math.min(model.getRecordedSeconds(0), model.getRecordedSeconds(1));
		return Math.sqrt(tolerance ** 2 + shortRunVariance / Math.max(seconds, 0.5));
	}

	// Returns the weighted median of the functions' cost ratios, without the largest change.
	estimateSpeedRatio() {
		const { model, scales } = this;
		const { speedSamplesMin, speedVariance, speedRatioMax } = this.parameters;
		const [first, second] = model.countSelfByFunction();
		const weights = model.getSampleWeights(model.totals), estimates = [];
		for (let func = 0; func < first.length; func++) {
			const m = first[func] / weights[0], n = second[func] / weights[1];
			const before = first[func] * scales[0], after = second[func] * scales[1];
			if (m >= speedSamplesMin && n >= speedSamplesMin && before && after)
				estimates.push({ ratio: after / before, change: Math.abs(after - before),
					weight: 1 / (speedVariance + 1 / m + 1 / n) });
		}
		estimates.sort((a, b) => b.change - a.change || a.ratio - b.ratio).shift();
		let remainder = estimates.reduce((sum, { weight }) => sum + weight, 0) / 2;
		for (const { ratio, weight } of estimates.sort((a, b) => a.ratio - b.ratio)) {
			remainder -= weight;
			if (remainder < 0)
				return Math.abs(Math.log(ratio)) <= Math.log(speedRatioMax) ? ratio : 1;
		}
		return 1;
	}

	// Returns the values of `counts` in the two profiles, and whether their difference is noise.
	compareCounts(counts) {
		const before = counts[0] * this.scales[0], after = counts[1] * this.scales[1];
		return { before, after, isNoise: before === after || this.isNoise(counts, before, after) };
	}

	isNoise(counts, before, after) {
		const { model, scales, speedRatio, parameters } = this;
		const weights = model.getSampleWeights(counts);
		const m = 1 / (scales[0] * weights[0]), n = 1 / (scales[1] * weights[1]);
		if (!Number.isFinite(m + n))
			return true;
		let ratio = after / before, deviance;
		if (this.unit === "share") {
			const restBefore = (model.totals[0] - counts[0]) * scales[0];
			const restAfter = (model.totals[1] - counts[1]) * scales[1];
			if (!restBefore && !restAfter)
				return true;
			ratio *= restBefore / restAfter;
			deviance =
				computeDeviance(before, after, m, n) + computeDeviance(restBefore, restAfter, m, n);
		} else {
			// The machine's speed explains any ratio from 1 to `speedRatio`.
			const explained =
				Math.min(Math.max(ratio, Math.min(speedRatio, 1)), Math.max(speedRatio, 1));
			ratio /= explained;
			deviance = computeDeviance(before * explained, after, m / explained, n);
		}
		const share = (counts[0] + counts[1]) / (model.totals[0] + model.totals[1]);
		const threshold = -2 * Math.log(parameters.alpha * Math.min(share, 1));
		return deviance <= 0 ||
			threshold / deviance + (this.tolerance / Math.log(ratio)) ** 2 >= 1;
	}
}
