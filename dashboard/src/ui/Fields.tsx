import type { ComponentChildren } from "preact";

const Labelled = ({
  label,
  hint,
  children,
}: {
  label: string;
  hint?: string;
  children: ComponentChildren;
}) => (
  <label class="field">
    <span>{label}</span>
    {children}
    {hint && <small>{hint}</small>}
  </label>
);

interface FieldProps {
  label: string;
  name: string;
  hint?: string;
  initial?: string | number | null;
  placeholder?: string;
  required?: boolean;
}

export function Field({
  label,
  hint,
  initial,
  type = "text",
  ...rest
}: FieldProps & { type?: "text" | "number" | "password" | "lines" }) {
  const shared = { defaultValue: String(initial ?? ""), spellcheck: false, autocomplete: "off", ...rest };
  return (
    <Labelled label={label} hint={hint}>
      {type === "lines" ? (
        <textarea rows={3} {...shared} />
      ) : type === "number" ? (
        <input type="number" min={0} step="any" {...shared} />
      ) : (
        <input type={type as "text"} {...shared} />
      )}
    </Labelled>
  );
}

/** A value that is its own label, or a value and its label. */
export type Option = string | [value: string, label: string];

const options = (all: Option[], chosen: unknown) =>
  all.map((each) => {
    const [value, label] = typeof each === "string" ? [each, each] : each;
    return (
      <option
        key={value}
        value={value}
        ref={(option) => {
          if (option) option.defaultSelected = value === chosen;
        }}
      >
        {label}
      </option>
    );
  });

export const Choice = ({ label, hint, name, initial, of }: FieldProps & { of: Option[] }) => (
  <Labelled label={label} hint={hint}>
    <select name={name}>{options(of, initial)}</select>
  </Labelled>
);

export const Check = ({
  label,
  name,
  value,
  initial,
}: {
  label: string;
  name: string;
  value?: string;
  initial?: boolean;
}) => (
  <label class="check">
    <input type="checkbox" name={name} value={value ?? "on"} defaultChecked={initial} />
    {label}
  </label>
);

export const Checks = ({
  label,
  name,
  of,
  initial,
}: {
  label: string;
  name: string;
  of: string[];
  initial: string[];
}) => (
  <fieldset>
    <legend>{label}</legend>
    {of.map((each) => (
      <Check key={each} label={each} name={name} value={each} initial={initial.includes(each)} />
    ))}
  </fieldset>
);

interface PickerProps {
  label: string;
  value: string;
  of: Option[];
  disabled?: boolean;
  onChange: (value: string) => void;
}

/** A choice outside a form, which takes effect at once. */
export const Picker = ({ label, value, of, disabled, onChange }: PickerProps) => (
  <select
    aria-label={label}
    value={value}
    disabled={disabled}
    onChange={(event) => onChange(event.currentTarget.value)}
  >
    {options(of, value)}
  </select>
);

export const Search = ({
  label,
  value,
  onChange,
}: {
  label: string;
  value: string;
  onChange: (value: string) => void;
}) => (
  <input
    type="search"
    aria-label={label}
    placeholder={label}
    value={value}
    onInput={(event) => onChange(event.currentTarget.value)}
  />
);
