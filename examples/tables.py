"""A raw data frame goes in, and the model finds the rush hours, the pace and the vehicles in it."""

import numpy as np
import pandas as pd

from examples import figures
from wellposed import KernelRegressor

PACES = {"bike": 4, "bus": 3, "car": 2}  # Minutes for a kilometre.


def minutes_of(trips):
    return trips.km * trips.vehicle.map(PACES) + 8 * trips.start.dt.hour.isin([7, 8, 16, 17])


def main():
    rng, n = np.random.default_rng(0), 1000
    starts = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(24 * 60, size=n), "h")
    trips = pd.DataFrame({"start": starts, "vehicle": rng.choice(list(PACES), n), "km": rng.gamma(3, 2, n)})
    minutes = minutes_of(trips) + rng.normal(size=n)
    trips.loc[::50, "km"] = np.nan
    model = KernelRegressor(random_state=0).fit(trips, minutes)

    figure, (by_hour, by_km, shares) = figures.panels(3)
    day = pd.date_range("2024-04-10", periods=24, freq="h")
    for vehicle in PACES:
        hourly = pd.DataFrame({"start": day, "vehicle": vehicle, "km": 5.0})
        noon = pd.DataFrame({"start": day[12], "vehicle": vehicle, "km": np.linspace(0, 20, 30)})
        for ax, across, new in (by_hour, day.hour, hourly), (by_km, noon.km, noon):
            ax.plot(across, model.predict(new), label=vehicle)
            ax.plot(across, minutes_of(new), "k:", linewidth=0.8)
    by_hour.set(title="5 km, by the date column's hour", xlabel="hour", ylabel="minutes")
    by_km.set(title="At noon (dotted: the truth)", xlabel="km", ylabel="minutes")
    by_km.legend()
    shares.barh(model.feature_names_in_, model.feature_importances_, color="0.5")
    shares.set(title="feature_importances_")
    figures.save(figure, "tables")


if __name__ == "__main__":
    main()
