// What `data.rs` gives the page. Rows with snake_case fields are those of the JSON report.

type Maybe = number | null;
type CodeOrigin = "user" | "library" | "runtime" | "unknown";
type Measure = "peak" | "live" | "total" | "count" | "leaked";

interface Usage {
  current_bytes: number;
  peak_bytes: number;
  peak_error_bytes: number;
}

interface Segment {
  address: string;
  size_bytes: number;
  used_bytes: number;
  largest_gap_bytes: number;
  block_count: number;
  blocks: { offset_bytes: number; size_bytes: number; site: Maybe }[];
}

interface Fragmentation {
  free_bytes: number;
  largest_gap_bytes: number;
  segment_count: number;
  segments: Segment[];
}

interface Domain extends Usage {
  name: string;
  kind: string;
  parent: string | null;
  from_gauges: boolean;
  peak: string;
  peak_at_ns: Maybe;
  total_bytes: number;
  total_blocks: number;
  failures: number;
  estimated_bytes: number;
  reserved_bytes: Maybe;
  peak_reserved_bytes: Maybe;
  requested_bytes: Maybe;
  peak_requested_bytes: Maybe;
  fragmentation: Fragmentation | null;
  first_failure: {
    at_ns: number;
    size_bytes: number;
    fragmentation: Fragmentation | null;
  } | null;
  sizes: {
    least_bytes: number;
    mean_bytes: number;
    greatest_bytes: number;
    histogram: { from_bytes: number; to_bytes: number; blocks: number }[];
  } | null;
  remarks: string[];
  answers: [question: string, answer: string][] | null;
  held_at_failure: List | null;
}

/** A row of findings. Numbers are indices of frames and sites. */
interface Line {
  lead: Maybe;
  stand_in?: string;
  context: [how: string, frame: number][];
  tags: string[];
  warning?: string;
  remark?: string;
  sites: [site: number, part: number][];
}

interface Listed extends Line {
  bytes: number;
  blocks: Maybe;
  grown_bytes?: number;
  estimated: boolean;
}

interface List {
  rows: Listed[];
  shown: number;
}

interface ChurnRow extends Line {
  blocks: number;
  bytes: number;
  temporary_blocks: Maybe;
  temporary: string | null;
  reallocs: Maybe;
  end_bytes: Maybe;
  estimated: boolean;
}

interface FieldRow {
  parent: Maybe;
  step: string;
  type_name: string | null;
  bytes: number;
  spare_bytes: number;
}

interface LeadingField {
  row: number;
  path: string;
  made: Maybe;
  tags: string[];
}

interface Fields {
  lead: boolean;
  rows: FieldRow[];
  views: {
    title: string;
    moment: string;
    tops: number[];
    leading: LeadingField[];
    waste: [bytes: number, words: string][];
  }[];
  excess_title: string;
  excess_meaning: string;
  excess: [words: string, frame: Maybe][];
  advice: string | null;
}

interface Keeper {
  title: string;
  bytes: number;
  links: [contents: string, frame: Maybe, tags: string[]][];
}

type Group = [name: string, sites: number[]];
type Topic = "out_of_memory" | "leaks" | "growth" | "untracked" | "resident" | "incomplete";

interface Findings {
  headlines: { topic: Topic; title: string; rest: string }[];
  all_clear: string | null;
  estimates: string | null;
  domains_by_trouble: string[];
  leaks: { title: string; rest: string; list: List }[];
  growth_rate: string;
  growing_lines: List;
  growing_domains: string[];
  growth_advice: string | null;
  holders: { moment: string; keepers: Keeper[]; unheld_bytes: number; why_unheld: string } | null;
  fields: Fields;
  lines: List;
  crates: Group[];
  types: Group[];
  churn_overall: string;
  churn: ChurnRow[];
  more_churn: number;
  bands: [
    domain: string,
    { line: Line | null; bytes: number[]; at_peak_bytes: number; estimated: boolean }[],
  ][];
  resident_parts: [name: string, bytes: number, estimated: boolean][];
  resident_advice: string | null;
}

interface Reading {
  at_ns: number;
  resident_bytes: Maybe;
}

interface Series {
  domain: string;
  error_bytes: number;
  greatest_bytes: number;
  points: { start_ns: number; end_ns: number; greatest_bytes: number; last_bytes: number }[];
}

interface Data {
  subject: string;
  process: {
    program: string | null;
    mode: string;
    at_exit: boolean;
    shim_installed: boolean;
    elapsed_ns: number;
    resident_bytes: Maybe;
    peak_resident_bytes: Maybe;
    allocator_reserved_bytes: Maybe;
    tracker_bytes: Maybe;
  };
  members: {
    label: string | null;
    pid: Maybe;
    total: Usage | null;
    peak: string | null;
    leaked_bytes: Maybe;
  }[];
  notes: string[];
  domains: Domain[];
  total: (Usage & { peak: string }) | null;
  leaks: {
    status: string;
    reason: string | null;
    lost_bytes: Maybe;
    indirect_bytes: Maybe;
    possibly_lost_bytes: Maybe;
    reachable_bytes: Maybe;
    unfreed_bytes: number;
    suppressed_bytes: number;
    unjudged_bytes: number;
    unstopped_threads: number;
    suppressions: { pattern: string; bytes: number; blocks: number }[];
  };
  findings: Findings;
  retained: { parent: Maybe; text: number; site: Maybe; blocks: number; bytes: number }[];
  scopes: {
    path: string;
    domain: string;
    calls: number;
    mean_duration_ns: Maybe;
    total_bytes: number;
    total_blocks: number;
    current_bytes: Maybe;
    peak_bytes: Maybe;
    peak: string | null;
    estimated: boolean;
  }[];
  tests: {
    name: string;
    target: string;
    total_blocks: Maybe;
    total_bytes: Maybe;
    peak_bytes: Maybe;
    leaked_bytes: Maybe;
  }[];
  threads: {
    name: string;
    threads: number;
    total_bytes: number;
    total_blocks: number;
    current_bytes: Maybe;
  }[];
  blocks: {
    domain: string;
    key: string | null;
    size_bytes: number;
    estimated: boolean;
    label: string | null;
    site: Maybe;
    age_ns: number;
  }[];
  timeline: {
    since_ns: number;
    series: Series[];
    gauges: Series[];
    readings: Reading[];
    spans: { path: string; start_ns: number; duration_ns: number }[];
    dropped_spans: number;
    marks: { at_ns: number; name: string }[];
    failures: { at_ns: number; domain: string; size_bytes: number }[];
  };
  strings: string[];
  frames: [name: number, place: number, origin: CodeOrigin][];
  sites: [
    texts: [domain: number, scope: number, type: number, label: number],
    stack: number[],
    lead: number,
    inside: Maybe,
    figures: [
      live: number,
      peak: number,
      total: number,
      leaked: number,
      count: number,
      shortLived: number,
    ],
    lifetime: Maybe,
    estimated: boolean,
    cut: boolean,
  ][];
}

interface Frame {
  name: string;
  place: string;
  origin: CodeOrigin;
}

/** A row of `Data.sites`, unpacked. Each measure but `count` is in bytes. */
interface Site extends Record<Measure, number> {
  domain: string;
  scope: string;
  type: string;
  label: string;
  /** Innermost first. */
  stack: Frame[];
  lead: Frame;
  /** Where a dependency that `lead` called made the allocation. */
  inside: Frame | undefined;
  lifetime: Maybe;
  shortLived: number;
  estimated: boolean;
  cut: boolean;
}

/** What rows refer to by index. */
interface Catalogue {
  sites: Site[];
  frames: Frame[];
}

type Child = Node | string | null | undefined | false;

interface Column<Row> {
  title: string;
  show: (row: Row) => Child;
  /** What the column sorts by. A column without it does not sort. */
  key?: (row: Row) => number | string;
  numeric?: boolean;
  /** Whether it needs a line of its own on a narrow page. */
  wide?: boolean;
  /** Called with the rows that are about to be shown together. */
  prepare?: (rows: Row[]) => void;
}

/** A box of a flame graph. */
interface FlameNode {
  frame: Frame;
  /** Its description, if that is more than its frame. */
  about?: string;
  /** Bytes, or allocations. */
  weight: number;
  estimated: boolean;
  depth: number;
  parent?: FlameNode;
  /** Widest first. */
  children: FlameNode[];
}

/** The part of a run that the timeline shows, and where a time falls in it. */
interface View {
  from: number;
  to: number;
  width: number;
  x: (ns: number) => number;
}

/** A strip of the timeline, with a scale of its own. */
interface Lane {
  name: string;
  caption: string;
  colour: string;
  height: number;
  /** The bytes at its top. */
  most: number;
  /** Moments that a key jumps to and the pointer snaps to. */
  landmarks: number[];
  draw: (view: View, y: (bytes: number) => number) => Child[];
  /** What to say of the moment `ns`, where times within `slack` of it cannot be told apart. */
  read: (ns: number, slack: number) => string | undefined;
}
