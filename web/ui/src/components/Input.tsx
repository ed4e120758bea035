import { useId, type ReactNode } from "react";

import { Prose } from "./Prose";

export interface InputSpec {
  label: string;
  hint?: string;
  type?: "text" | "password" | "flag" | "lines";
  /** The only values that it takes. An empty one is shown as `blank`. */
  options?: string[];
  blank?: string;
  suggestions?: string[];
  /** What a password manager may fill in. */
  autoComplete?: string;
}

interface Props extends InputSpec {
  /** A flag is `"true"` or empty. */
  value: string;
  onChange: (value: string) => void;
  problem?: string;
}

export function Input({
  label,
  hint,
  type = "text",
  options,
  blank,
  suggestions,
  autoComplete = "off",
  value,
  onChange,
  problem,
}: Props): ReactNode {
  const id = useId();
  const common = { id, "aria-invalid": !!problem, "aria-describedby": `${id}-note` };
  const typed = { ...common, value, onChange: (event: { target: { value: string } }) => onChange(event.target.value) };
  const plain = { spellCheck: false, autoCapitalize: "off", autoComplete };
  return (
    <div className={`input ${type}`}>
      <label htmlFor={id}>{label}</label>
      {options ? (
        <select {...typed}>
          {[...new Set([...(blank ? [""] : []), ...options, value])].map((option) => (
            <option key={option} value={option}>
              {option || blank}
            </option>
          ))}
        </select>
      ) : type === "flag" ? (
        <input
          {...common}
          type="checkbox"
          checked={!!value}
          onChange={(event) => onChange(event.target.checked ? "true" : "")}
        />
      ) : type === "lines" ? (
        <textarea {...typed} {...plain} rows={3} />
      ) : (
        <input {...typed} {...plain} type={type} list={suggestions && `${id}-list`} />
      )}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((suggestion) => (
            <option key={suggestion} value={suggestion} />
          ))}
        </datalist>
      )}
      <small id={`${id}-note`} className={problem && "problem"}>
        {problem ? <Prose text={problem} /> : hint}
      </small>
    </div>
  );
}
