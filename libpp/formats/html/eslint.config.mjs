import js from "@eslint/js";
import stylistic from "@stylistic/eslint-plugin";
import { defineConfig } from "eslint/config";
import globals from "globals";

export default defineConfig(js.configs.recommended, {
	// These are profiled on every Node that sysprofd reads, from 18 on.
	files: ["tests/**/*.js"],
	languageOptions: { ecmaVersion: 2022, sourceType: "commonjs", globals: globals.node },
}, {
	files: ["libpp/**/*.js"],
	languageOptions: { globals: globals.browser },
	plugins: { stylistic },
	rules: {
		"eqeqeq": "error",
		"no-eval": "error",
		"no-shadow": "error",
		"prefer-const": "error",
		"stylistic/indent": ["error", "tab"],
		"stylistic/max-len": ["error", { code: 100, tabWidth: 4 }],
		"stylistic/quotes": ["error", "double"],
		"stylistic/semi": "error",
		// Names from profiled programs must never be parsed as markup.
		"no-restricted-properties": ["error", { property: "innerHTML" },
			{ property: "outerHTML" }, { property: "insertAdjacentHTML" }],
	},
});
