// Evaluates states on aws-local-stepfunctions for the Go side, one JSON message a line.
//
// In:  run (a state and its input), result (of a Task's attempt), abort.
// Out: invoke (make an attempt), timeout (of an attempt), exited or failed (the state's end).
import { createInterface } from 'node:readline';
import { StateMachine } from 'aws-local-stepfunctions';

const runs = new Map();
const send = (message) => process.stdout.write(JSON.stringify(message) + '\n');
const namedError = (name, cause) => Object.assign(new Error(cause), { name });
const fatalError = () => Object.assign(new Error('aborted'), { isRetryable: false, isCatchable: false });

// The engine finds every "Is…: false" untrue, and lets JavaScript compare values of different types.
function correctRule({ Next, ...rule }) {
  const test = Object.keys(rule).find((key) => key !== 'Variable' && key !== 'Comment');
  const { Variable } = rule;
  const type = /^(String|Numeric)/.exec(test)?.[1];
  if (test === 'And' || test === 'Or') return { [test]: rule[test].map(correctRule), Next };
  if (test === 'Not') return { Not: correctRule(rule.Not), Next };
  if (test.startsWith('Is') && !rule[test]) return { Not: { Variable, [test]: true }, Next };
  if (type) return { And: [{ Variable, ['Is' + type]: true }, rule], Next };
  return { ...rule, Next };
}

// correct rewrites a state where the engine would otherwise depart from AWS.
function correct(original) {
  // The engine overwrites the execution's input and start time, so its context goes by another name.
  const state = JSON.parse(JSON.stringify(original).replaceAll('$$.Execution', '$$$$.Run'));
  // It takes the result path "$" for a field of that name.
  for (const part of [state, ...(state.Catch ?? [])]) {
    if (part.ResultPath === '$') delete part.ResultPath;
  }
  // It gives a Task 60 seconds by default, and AWS gives it years. This is near a timer's maximum.
  if (state.Type === 'Task' && !state.TimeoutSecondsPath) state.TimeoutSeconds ??= 2_000_000;
  if (state.Choices) state.Choices = state.Choices.map(correctRule);
  return state;
}

async function run({ id, name, state, input, context }) {
  const current = { attempt: 0, aborted: false };
  runs.set(id, current);
  const handler = (payload) =>
    new Promise((resolve, reject) => {
      if (current.aborted) return reject(fatalError());
      Object.assign(current, { resolve, reject });
      context.State.RetryCount = ++current.attempt;
      send({ id, type: 'invoke', attempt: current.attempt, payload: JSON.stringify(payload) });
    });

  // Every way out of the state leads to a Succeed, whose name tells which way the engine took.
  const corrected = correct(state);
  const States = { [name]: corrected };
  const exits = [[corrected, 'Next'], [corrected, 'Default']];
  for (const branch of [...(corrected.Choices ?? []), ...(corrected.Catch ?? [])]) exits.push([branch, 'Next']);
  for (const [holder, field] of exits) {
    if (holder[field]) States[(holder[field] = `${name}>${holder[field]}`)] = { Type: 'Succeed' };
  }
  const machine = new StateMachine({ StartAt: name, States }, { validationOptions: { noValidate: true } });
  const execution = machine.run(input, {
    context: { ...context, Run: context.Execution },
    overrides: { taskResourceLocalHandlers: { [name]: handler } },
  });
  current.abort = execution.abort;
  const outcome = execution.result.then(
    (output) => ({ type: 'exited', payload: JSON.stringify(output) }),
    ({ cause }) => ({ type: 'failed', error: cause?.name, cause: cause?.message }),
  );

  let next;
  let failures = 0;
  for await (const event of execution.eventLogs) {
    if (event.type === 'StateEntered') next = event.state.name.slice(name.length + 1);
    if (event.type !== 'StateFailed') continue;
    failures++;
    if (event.Error === 'States.Timeout') send({ id, type: 'timeout', attempt: failures });
  }
  send({ id, next, ...(await outcome) });
  runs.delete(id);
}

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  const current = runs.get(message.id);
  if (message.type === 'run') {
    run(message).catch((error) => {
      runs.delete(message.id);
      send({ id: message.id, type: 'failed', error: 'States.Runtime', cause: String(error) });
    });
  } else if (message.type === 'abort' && current) {
    current.aborted = true;
    current.abort();
    current.reject?.(fatalError());
  } else if (message.type === 'result' && current?.attempt === message.attempt) {
    if (message.error) current.reject(namedError(message.error, message.cause));
    else current.resolve(message.output);
  }
}
process.exit();
