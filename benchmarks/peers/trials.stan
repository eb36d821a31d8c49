// Two-arm binomial trials with a random log odds ratio.
data { int N; array[N] int control_events; array[N] int control_total; array[N] int treated_events; array[N] int treated_total; }
parameters { vector[1] intercept; matrix<lower=0, upper=10>[1, 1] sigma; vector[N] e; vector[N] baseline; }
model {
  vector[N] half = (intercept[1] + sigma[1, 1] * e) / 2;
  intercept ~ normal(0, 100); baseline ~ normal(0, 100); e ~ std_normal();
  control_events ~ binomial_logit(control_total, baseline - half);
  treated_events ~ binomial_logit(treated_total, baseline + half);
}
