// Playhead's advice names the command line's flags. On a page, it names the page's controls.

const CONTROLS = [
  ["Add --force", "Tick Force in the workbench"],
  ["add --force", "tick Force in the workbench"],
  ["--max-cost", "the cap on cost"],
  ["add --model", "give the model as"],
  ["write --model", "write"],
  ["Add --check, or --judge to have a model compare the answers", "Say what a good answer does, with a check"],
  ["Give --check", "Give a check"],
  ["another --check", "another check"],
  [/^--check/, "The check"],
  [" (-n)", ""],
  ["with --model, --prompt-file, --edit or --set", "of model, or one from the workbench"],
  ["Leave out --prompt-file and --edit", "Leave the prompt out"],
  ["one with --prompt-file", "one in the workbench"],
  ["a change such as --prompt-file", "a change to the prompt"],
  ["--model with", "the new model with"],
  ["--prompt-file", "The new prompt"],
  ["that --edit replaces", "that the edit replaces"],
  [/ (To change only some words, use --edit OLD NEW|Use --edit)\.|, or use --edit/, ""],
];

/** For Playhead's own sentences, never for recorded text. */
export const forPage = (advice) => CONTROLS.reduce((text, [flag, control]) => text.replace(flag, control), advice);
