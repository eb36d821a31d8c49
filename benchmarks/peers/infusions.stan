// Two compartments (cl, v, q, v2) with one infusion a unit, occasions within subjects, and a log-normal error per unit.
data {
  int N; int G; int M; array[N] int subject; array[M] int unit; vector[M] y;
  vector[M] rate; vector[M] since_start; vector[M] since_stop;
  vector[4] centre; real lowest; real highest;
}
transformed data { vector[M] log_y = log(y); }
parameters {
  vector<offset=centre>[4] intercept; matrix<lower=0, upper=10>[4, 2] sigma;
  matrix[G, 4] u; matrix[N, 4] e; vector<lower=0, upper=1>[N] error;
}
model {
  matrix[N, 4] z = rep_matrix(intercept', N) + diag_post_multiply(u, sigma[, 1])[subject] + diag_post_multiply(e, sigma[, 2]);
  if (min(z) < lowest || max(z) > highest) reject("outside the stage-1 bounds");
  vector[N] k10 = exp(z[, 1] - z[, 2]); vector[N] k12 = exp(z[, 3] - z[, 2]); vector[N] k21 = exp(z[, 3] - z[, 4]);
  vector[N] total = k10 + k12 + k21; vector[N] gap = sqrt(square(total) - 4 * k10 .* k21);
  vector[N] fast = (total + gap) / 2; vector[N] slow = k10 .* k21 ./ fast; vector[N] gain = exp(-z[, 2]) ./ gap;
  vector[N] A = (fast - k21) ./ fast .* gain; vector[N] B = (k21 - slow) ./ slow .* gain;
  vector[M] a = (-fast)[unit]; vector[M] b = (-slow)[unit];
  vector[M] mu = rate .* (A[unit] .* (exp(a .* since_stop) - exp(a .* since_start))
                          + B[unit] .* (exp(b .* since_stop) - exp(b .* since_start)));
  intercept ~ normal(0, 100); to_vector(u) ~ std_normal(); to_vector(e) ~ std_normal();
  log_y ~ normal(log(mu), error[unit]);
}
