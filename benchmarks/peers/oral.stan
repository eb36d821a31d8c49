// One oral dose, one compartment, combined error per unit. With P = 0 there is no population, and the priors are log-uniform.
data { int N; int M; int P; array[M] int unit; vector[M] t; vector[M] y; vector[M] dose; }
parameters {
  vector[P] intercept; matrix<lower=0, upper=10>[P, 1] sigma;
  vector<lower=log(0.004), upper=log(0.4)>[N] cl; vector<lower=log(0.05), upper=log(5)>[N] v;
  vector<lower=log(0.25), upper=log(50)>[N] ka;
  vector<lower=0, upper=5>[N] kappa; vector<lower=0, upper=1>[N] lambda;
}
model {
  if (min(ka - cl + v) < 0) reject("absorption is slower than elimination");
  vector[M] k = exp(cl - v)[unit]; vector[M] a = exp(ka)[unit];
  vector[M] mu = dose .* a ./ (exp(v)[unit] .* (a - k)) .* (exp(-k .* t) - exp(-a .* t));
  if (P) {
    intercept ~ normal(0, 100);
    cl ~ normal(intercept[1], sigma[1, 1]); v ~ normal(intercept[2], sigma[2, 1]); ka ~ normal(intercept[3], sigma[3, 1]);
  }
  y ~ normal(mu, sqrt(square(kappa[unit]) + square(lambda[unit] .* mu)));
}
