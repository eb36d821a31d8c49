// One glucose test under flat priors. Insulin action has a closed form, so the solver carries glucose alone.
functions {
  // Within a segment, action = level + drift t + transient exp(-p2 t).
  vector slope(real t, vector g, real sg, real p2, real level, real drift, real transient, data real basal) {
    return sg * basal - (sg + level + drift * t + transient * exp(-p2 * t)) * g;
  }
}
data { int S; int M; vector[S] dt; vector[S + 1] insulin; array[M] int at; vector[M] y; real basal; }  // insulin above basal
parameters {
  real<lower=0, upper=0.01> si; real<lower=0, upper=0.1> sg; real<lower=0, upper=0.5> p2; real<lower=0, upper=1000> g0;
}
model {
  vector[S] glucose; vector[1] g = [g0]'; real action = 0;
  for (j in 1:S) {
    real drift = si * ((insulin[j + 1] - insulin[j]) / dt[j]); real level = si * insulin[j] - drift / p2;
    g = ode_rk45_tol(slope, g, 0, {dt[j]}, 1e-5, 1e-3, 10000, sg, p2, level, drift, action - level, basal)[1];
    action = level + drift * dt[j] + (action - level) * exp(-p2 * dt[j]);
    glucose[j] = g[1];
  }
  y ~ normal(glucose[at], 0.02 * y);
}
