// Two compartments (cl, v, q, v2, ka) with one oral dose a unit, and a shared proportional error.
data { int N; int M; array[M] int unit; vector[M] t; vector[M] y; vector[N] dose; vector[5] centre; array[5] int noncentred; }
parameters { vector<offset=centre, multiplier=0.1>[5] intercept; matrix<lower=0>[5, 1] sigma; matrix[N, 5] raw; real<lower=0> lambda; }
model {
  matrix[N, 5] z;
  for (p in 1:5) {
    z[, p] = noncentred[p] ? intercept[p] + sigma[p, 1] * raw[, p] : centre[p] + 0.2 * raw[, p];
    target += noncentred[p] ? std_normal_lupdf(raw[, p]) : normal_lupdf(z[, p] | intercept[p], sigma[p, 1]);
  }
  vector[N] k10 = exp(z[, 1] - z[, 2]); vector[N] k12 = exp(z[, 3] - z[, 2]); vector[N] k21 = exp(z[, 3] - z[, 4]); vector[N] ka = exp(z[, 5]);
  vector[N] total = k10 + k12 + k21; vector[N] gap = sqrt(square(total) - 4 * k10 .* k21);
  vector[N] fast = (total + gap) / 2; vector[N] slow = k10 .* k21 ./ fast; vector[N] gain = dose .* ka .* exp(-z[, 2]) ./ gap;
  vector[N] A = gain .* (fast - k21) ./ (ka - fast); vector[N] B = gain .* (k21 - slow) ./ (ka - slow);
  vector[M] left = exp(-ka[unit] .* t);
  vector[M] mu = A[unit] .* (exp(-fast[unit] .* t) - left) + B[unit] .* (exp(-slow[unit] .* t) - left);
  intercept ~ normal(centre, 1.5); to_vector(sigma) ~ std_normal(); lambda ~ normal(0, 0.5);
  y ~ normal(mu, lambda * mu);
}
