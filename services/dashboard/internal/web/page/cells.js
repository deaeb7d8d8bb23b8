// What the cells of a run mean. A target in a block has one cell for the block, and one for each inner stage.

export const isBlock = (stage) => Boolean(stage.stages);

/** Tells whether the cell is of a rollback stage that had nothing to roll back. */
export const notNeeded = (cell) => cell.reason === 'not_needed';

/** Tells whether the cell is of a block that the target entered. The inner stages' cells then show what happened. */
export const enteredBlock = (run, cell) => isBlock(run.report.stages[cell.stage]) && Boolean(cell.started);

/** Returns the status to show for a result or a cell. In a check, only work that would change nothing has succeeded. */
export function outcome(isCheck, { status, reason, changed }) {
  if (status !== 'succeeded' || !isCheck) return status;
  return reason === 'unchecked' ? reason : changed ? 'would_change' : status;
}

/** Returns the status to show for a stage. A stage that a check could not judge in full has not succeeded. */
export const stageStatus = ({ status, unchecked }) => (status === 'succeeded' && unchecked > 0 ? 'unchecked' : status);

export const outOfService = (target) => target.cells.some((cell) => cell.out_of_service);

/** Returns a few words for a target's state in a block, or '' if its status says all. */
export function blockState(cell) {
  if (cell.out_of_service) return 'out of service';
  if (cell.rolled_back) return 'rolled back';
  if (cell.reason === 'no_slot') return 'no slot';
  return cell.status === 'running' ? 'inside' : '';
}

/** Says where in its block an inner stage is: "(in roll)" or "(rollback of roll)". */
export const stagePlace = ({ block, part }) => (part === 'stages' ? `(in ${block})` : `(${part} of ${block})`);

export const stageTitle = (stage) => (stage.block ? `${stage.name} ${stagePlace(stage)}` : stage.name);
