// One aspart profile under the stage-1 priors.
data { int S; int M; vector[S] dt; vector[S] rate; array[M] int at; vector[M] y; vector[M] since_end; real gain; }
parameters {
  real<lower=5, upper=500> tmax; real<lower=0, upper=0.25> mcr; real<multiplier=0.1> a; real<multiplier=30> b;
  real<lower=0, upper=100> kappa; real<lower=0, upper=1> lambda;
}
model {
  vector[S] u = dt / tmax; vector[S] e = exp(-u); vector[S] f;
  real f1 = 0; real f2 = 0;
  for (j in 1:S) {
    real g = f1 - rate[j];
    f2 = fma(e[j], fma(g, u[j], f2 - rate[j]), rate[j]); f1 = fma(e[j], g, rate[j]); f[j] = f2;
  }
  vector[M] mu = f[at] * (gain / mcr) + a * since_end + b;
  a ~ normal(0, 100); b ~ normal(0, 1000);
  y ~ normal(mu, sqrt(square(kappa) + square(lambda * mu)));
}
