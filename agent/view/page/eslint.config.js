import js from "@eslint/js";

const message = "Observed text must stay text: build elements with el().";

export default [
  js.configs.recommended,
  {
    // The files are joined into one script and share their top level. tsc checks names across them.
    ignores: ["eslint.config.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      eqeqeq: "error",
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message })),
      ],
    },
  },
];
