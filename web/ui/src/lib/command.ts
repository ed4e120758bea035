/** Writes the commands that a user can copy. Each word is quoted, so that no name can add to a command. */
import { context } from "../api/session";

type Word = string | false | null | undefined;

function quoted(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

/** Words that are empty or false are left out. Even `default` is named, since a shell may have another project set. */
export function hostler(project: Word, ...words: Word[]): string {
  const all = [...words, ...flag("--project", project), ...flag("--context", context())];
  return ["hostler", ...all.filter((word): word is string => !!word).map(quoted)].join(" ");
}

export function flag(name: string, value: Word): string[] {
  return value ? [`${name}=${value}`] : [];
}

/** With its kind in front, a name that begins with a dash is taken for no flag. */
export function path(view: { kind: string; name: string }): string {
  return `${view.kind}/${view.name}`;
}

export function applyCommand(file: string, project: Word): string {
  let end = "EOF";
  while (file.includes(end)) end += "_";
  return `${hostler(project, "apply", "-f", "-")} <<'${end}'\n${file.trimEnd()}\n${end}`;
}
