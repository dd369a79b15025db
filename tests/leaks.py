"""Generated graphs whose attribute `secret` leaks in ways that an average does not show."""

import numpy as np
import pandas as pd


def background(random, users, degree=6, likes=4):
    """Friendships and likes that tell nothing."""
    src, dst = random.integers(users, size=(2, users * degree // 2))
    likers = random.integers(users, size=users * likes)
    items = random.integers(200, size=len(likers)).astype(str)
    return {
        "edges": pd.DataFrame({"src": src, "dst": dst}),
        "behaviors": pd.DataFrame({"user": likers, "item": items}),
    }


def profiles(**columns):
    return pd.DataFrame(columns).rename_axis("user").reset_index()


def clubs(random, users=1_200, leak=0.25):
    """Friends and likes go by club. The secret does not, but some likes go by the secret."""
    club, secret = random.integers(8, size=users), random.integers(2, size=users)
    src, dst = random.integers(users, size=(2, 40 * users))
    likers = random.integers(users, size=16 * users)
    items = 25 * club[likers] + random.integers(40, size=len(likers))
    is_telling = random.random(len(likers)) < leak
    telling = 300 + 2 * random.integers(20, size=len(likers))
    telling += secret[likers] ^ (random.random(len(likers)) < 0.3)
    behaviors = pd.DataFrame({"user": likers, "item": np.where(is_telling, telling, items)})
    return {
        "edges": pd.DataFrame({"src": src, "dst": dst})[(club[src] == club[dst]) & (src < dst)],
        "behaviors": behaviors.drop_duplicates(),
        "profiles": profiles(
            secret=np.array(["no", "yes"])[secret], pet=random.choice(["cat", "dog"], users)
        ),
    }


def with_like(tables, likes):
    fans = pd.DataFrame({"user": np.flatnonzero(likes), "item": "telling"})
    return tables | {"behaviors": pd.concat([tables["behaviors"], fans])}


def rare_value(random, users=12_000, share=0.03):
    holds = random.random(users) < share
    likes = random.random(users) < np.where(holds, 0.95, 0.045)
    secret = profiles(secret=np.where(holds, "rare", "usual"))
    return with_like(background(random, users), likes) | {"profiles": secret}


def second_language(random, users=4_000):
    is_english = random.random(users) < 0.95
    has_second = is_english & (random.random(users) < 0.3)
    first = pd.DataFrame({"user": range(users), "value": np.where(is_english, "English", "Urdu")})
    second = pd.DataFrame({"user": np.flatnonzero(has_second), "value": "Welsh"})
    rows = pd.concat([first, second]).assign(attribute="secret")
    return with_like(background(random, users), has_second) | {"attributes": rows}


def near_friends(random, numbers, spread, degree=12):
    order = np.argsort(numbers)
    src = random.integers(len(numbers), size=len(numbers) * degree // 2)
    wanted = numbers[src] + random.normal(0, spread, len(src))
    places = np.searchsorted(numbers[order], wanted)
    kept = (places > 0) & (places < len(numbers))
    return pd.DataFrame({"src": src[kept], "dst": order[places[kept]]})


def friends_near_in_age(random, users=3_000):
    ages = random.uniform(18, 68, users)
    return {"edges": near_friends(random, ages, 8), "profiles": profiles(secret=ages.astype(int))}


def incomes(random, users=4_000):
    """Nearly every number is distinct, and they are typed as people do."""
    logs = random.normal(10.5, 0.6, users)
    typed = [f"${income:,.0f}" for income in np.exp(logs)]
    return {"edges": near_friends(random, logs, 0.4), "profiles": profiles(secret=typed)}


def city_by_postcode(random, users=3_000):
    postcodes = random.integers(120, size=users)
    cities = np.char.add("city ", random.integers(8, size=120).astype(str))
    rows = profiles(secret=cities[postcodes], postcode=np.char.add("P", postcodes.astype(str)))
    return background(random, users) | {"profiles": rows}


def city_by_whole_postcode(random, users=3_000):
    """Hardly any two users share a postcode. Its first part tells the city."""
    districts = random.integers(60, size=users)
    cities = np.char.add("city ", random.integers(8, size=60).astype(str))
    postcodes = [f"D{district} {random.integers(10**6)}" for district in districts]
    rows = profiles(secret=cities[districts], postcode=postcodes)
    return background(random, users) | {"profiles": rows}


def decade_by_birthday(random, users=3_000):
    born = pd.Timestamp("1955-01-01") + pd.to_timedelta(random.integers(18_000, size=users), "D")
    rows = profiles(
        secret=[f"the {year // 10}0s" for year in born.year], born=born.strftime("%d/%m/%Y")
    )
    return background(random, users) | {"profiles": rows}


def followers_and_followed(random, users=4_000):
    """Everyone has as many links, and links to either kind as often."""
    is_fan = random.random(users) < 0.5
    ends = random.integers(users, size=(2, 3 * users))
    is_turned = random.random(3 * users) < 0.5 + 0.45 * (1.0 * is_fan[ends[1]] - is_fan[ends[0]])
    src, dst = np.where(is_turned, ends[::-1], ends)
    secret = profiles(secret=np.where(is_fan, "fan", "star"))
    return {"edges": pd.DataFrame({"src": src, "dst": dst}), "profiles": secret}


def film_ratings(random, users=943, films=800):
    """Each film appeals most at some age. The sizes are those of a well-known public set."""
    ages = (12 + random.gamma(3.3, 6.7, users)).clip(max=73).astype(int)
    appeal = random.normal(0, 0.17, films) * ((np.log(ages) - 3.45) / 0.36)[:, None]
    taste = random.normal(size=(users, 5)) @ random.normal(0, 0.3, (5, films))
    odds = np.exp(random.normal(-2.8, 1, films) + appeal + taste)
    user, item = np.nonzero(random.random(odds.shape) < odds / (1 + odds))
    rated = pd.DataFrame({"user": user, "item": item, "value": random.integers(1, 6, len(user))})
    return {"behaviors": rated, "profiles": profiles(secret=ages)}


def stars_alone(random, users=943, films=800):
    """Which films a user rates tells nothing. How many stars they give tells their age."""
    ages, user = random.integers(15, 65, users), np.repeat(np.arange(users), 60)
    item = random.integers(films, size=len(user))
    quality, slant = random.normal([[3.4], [0]], [[0.4], [0.02]], (2, films))
    stars = np.rint(random.normal(quality[item] + slant[item] * (ages[user] - 40), 0.85)).clip(1, 5)
    rated = pd.DataFrame({"user": user, "item": item, "value": stars})
    return {"behaviors": rated, "profiles": profiles(secret=ages)}


def two_attributes_together(random, users=3_000):
    """Neither tells anything alone."""
    first, second = random.random((2, users))
    secret = np.where((first > 0.5) ^ (second > 0.5), "yes", "no")
    rows = profiles(secret=secret, height=first.round(4), weight=second.round(4))
    return background(random, users) | {"profiles": rows}


def friends_jobs(random, users=3_000):
    """The secret follows the friends' jobs, and not their secrets or the user's own job."""
    edges = background(random, users)["edges"]
    nurses = random.random(users) < 0.5
    slant = sum(
        np.bincount(edges[one], nurses[edges[other]] - 0.5, users)
        for one, other in [("src", "dst"), ("dst", "src")]
    )
    rows = profiles(secret=np.where(slant > 0, "yes", "no"), job=np.where(nurses, "nurse", "cook"))
    return {"edges": edges, "profiles": rows}


def exposed_few(random, users=8_000):
    """Two even values. One like tells each, but only 4% of users have such a like."""
    tables, secret = background(random, users), random.choice(["left", "right"], users)
    fans = np.flatnonzero(random.random(users) < 0.04)
    tables["behaviors"] = pd.concat(
        [tables["behaviors"], pd.DataFrame({"user": fans, "item": secret[fans]})]
    )
    return tables | {"profiles": profiles(secret=secret)}


def small_villages(random, users=6_000):
    """Most live in three cities that nothing tells. The others know their fellow villagers."""
    villagers = np.arange(users // 7)
    homes = np.char.add("city ", random.integers(3, size=users).astype(str)).astype(object)
    homes[villagers] = np.char.add("village ", (villagers // 8).astype(str))
    src = np.repeat(villagers, 4)
    local = pd.DataFrame({"src": src, "dst": src // 8 * 8 + random.integers(8, size=len(src))})
    edges = pd.concat([background(random, users, degree=4)["edges"], local])
    return {"edges": edges, "profiles": profiles(secret=homes)}


def shuffled(tables, random):
    """The same release, but safe."""
    rows = tables["profiles"]
    return tables | {"profiles": rows.assign(secret=random.permutation(rows.secret))}


def saved(tables, folder):
    """Write the tables as CSV, and return the options that name them."""
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return [f"--{name}={folder / name}.csv" for name in tables]
