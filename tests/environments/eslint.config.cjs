// For scripts that run on Node or Bun. `cargo xtask lint` puts the packages on NODE_PATH.
const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.browser, Bun: "readonly" } } },
];
