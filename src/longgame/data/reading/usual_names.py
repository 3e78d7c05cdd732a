"""What the columns of logs are usually called. Case, spacing and punctuation do not count.

Each list is in order of preference, and the names in an inner list are equally likely.
"""

import re
from collections.abc import Sequence


def _names(nouns: str, endings: str = "") -> list[str]:
    return [noun + ending for noun in nouns.split() for ending in endings.split() or [""]]


PEOPLE = (
    "user customer cust visitor member reviewer shopper buyer subscriber viewer listener "
    "reader player student learner person"
)
THINGS = (
    "item product movie film video song track article book game recipe business anime news "
    "content post listing story episode show venue poi place hotel restaurant ad offer course job"
)
_ID = "id no number key idx uuid code"

USER_NAMES = [
    [*_names(PEOPLE, _ID), "user", "uid"],
    _names(f"{PEOPLE} distinctid clientid accountid profileid householdkey msno"),
    ["user_pseudo_id", "full_visitor_id", "customer_unique_id", "amplitude_id", "domain_userid"],
    ["anonymous_id", "username", "login", "steam_id"],
    ["device_id", "cookie_id"],
]
ITEM_NAMES = [
    # An Amazon product's variants share a parent, by which its item tables are keyed.
    [*_names(THINGS, _ID), "item", "iid", "stock_code", "parent_asin", "isbn"],
    ["asin"],
    ["sku", "sku_id", "product_sku", "gmap_id", "track_uri", *_names(THINGS, "s.id")],
    _names(THINGS),
    [*_names("album location question problem app object document doc page photo", "id"), "aid"],
    [*_names(THINGS, "name title"), "title"],
    ["artist_id"],
    ["artist", "artist_name"],
]
LIST_NAMES = [
    *_names("impression", "s list ids"),
    *_names("shown recommended displayed ranked served", "items itemids products ids"),
    *_names("shown slate recommendations recs results ranking articleidsinview"),
    *_names(f"{THINGS} sku", "s ids list idlist"),
]
TIME_NAMES = [
    _names(
        "timestamp time ts datetime eventtime eventtimestamp eventts eventdatetime unixtime "
        "unixtimestamp unixreviewtime epoch timems timestampms tsms timestamputc timeutc "
        "utctime utctimestamp occurredat"
    ),
    _names("impressiontime requesttime shownat servedat timestamps times"),
    _names("createdat created createtime createdtime createdutc invoicedate"),
    _names("date eventdate orderdate purchasedate transactiondate reviewdate tdat"),
    _names("dt day t"),
]
DATE_NAMES = _names("date eventdate orderdate invoicedate transactiondate day dt ds")
FEEDBACK_NAMES = _names(
    "feedback rating reward ratings userrating bookrating starrating stars overall click clicked "
    "isclick liked like label watchratio score eventvalue eventtype event behaviortype "
    "behaviourtype behavior action eventname feedbacktype interactiontype actiontype isclicked "
    "wasclicked clickbool clicks labels rewards interaction behaviour watchedpct weight"
)
PROPENSITY_NAMES = _names("propensity propensityscore pscore propensities actionprob")
REQUEST_NAMES = [
    "request",
    *_names("request req impression imp slate list ranking recommendation rec decision", "id"),
    *_names("search srch query display", "id"),
]
POSITION_NAMES = [
    *_names("position pos rank slot positions ranks"),
    *_names("item list display slate shown", "position rank"),
    "item_list_index",
]
SCORE_NAMES = [
    *_names("score scores pctr prediction"),
    *_names("model ranker ranking rank relevance predicted", "score scores"),
]


def ending_in(nouns: str, names: Sequence[str]) -> list[str]:
    """Names such as hashed_user_id and clickedItemId."""
    ending = re.compile(
        rf"(?:[\W_]|(?<=[a-z])(?=[A-Z]))(?i:(?:{nouns.replace(' ', '|')})[\W_]?id)$"
    )
    return list(filter(ending.search, names))
