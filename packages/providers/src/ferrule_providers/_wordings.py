"""How providers word their errors, where the HTTP status does not tell what is wrong."""

import re

OVERFLOW = re.compile(
    r"context[_ ]?(length|window|size|limit)|(prompt|input|request)( is)? too long|too many (input )?tokens(?!, please)"
    r"|input token count.{0,40}exceeds|maximum (prompt|model) length|`inputs` tokens|request_too_large"
    r"|tokens exceed the configured limit|maximum input length|exceeded model token limit|range of input length"
    r"|prompt exceeds max(imum)? length|current length is \d+ while limit",
    re.IGNORECASE,
)
LIMIT = re.compile(
    r"(?:maximum (?:context|prompt|model|input) length (?:is|of)"
    r"|context (?:length|window|size) (?:is |of )?(?:only )?\(?"
    r"|token limit:|input length should be \[1,|(?:while|tokens,) limit is"
    r"|n_ctx\W+|tokens allowed \(|limit of|must be <=|tokens >|\d \+ \d+ >)\s*(\d[\d,]*)|(\d[\d,]*) maximum context",
    re.IGNORECASE,
)
QUOTA = re.compile(
    r"insufficient[_ ](quota|credits|balance|funds)|credit balance|billing_hard_limit|budget has been exceeded"
    r"|exceeded your (current quota|monthly)|ServiceQuotaExceeded"
    r"|specified (workspace )?API usage limits|spend(ing)? (limit|cap)",
    re.IGNORECASE,
)
BAD_KEY = re.compile(
    r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ](x-)?api[_ -]key", re.IGNORECASE
)
NO_VISION = re.compile(
    r"(not|n't) (support|accept) (the )?(images?|vision|multi-?modal)\b(?! (format|size|type))"
    r"|not an? (multi-?modal|vision)|(images?( inputs?)?|image_url|vision|multi-?modal) (is|are) not (support|enabled)"
    r"|image_url is only supported|that support image input|unknown variant .image_url|text-only"
    r"|missing data required for image input|\.content must be a string(?! or|,)",
    re.IGNORECASE,
)
MALFORMED_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|tool call validation failed|failed to call a function"
    r"|(error parsing|(failed|unable) to parse|could not parse) (the |a )?(model's )?(tool|function)[_ ]call"
    r"|malformed[_ ](function|tool)[_ ](call|use)|invalid sequence as part of ToolUse"
    r"|model (produced|generated) (an? )?(invalid|malformed)|invalid_tool_generation",
    re.IGNORECASE,
)
FILTERED = re.compile(
    r"content[_ ](filter|policy|management)|ResponsibleAIPolicyViolation|data_?inspection_?failed|safety system"
    r"|(input|prompt) was flagged|requires moderation|flagged (by|for) moderation|content exists risk",
    re.IGNORECASE,
)
RATE_LIMIT = re.compile(r"rate[_ ]?limit|too many requests|throttl", re.IGNORECASE)
# One request that is over a limit per minute never passes, however long it waits.
OVER_RATE_LIMIT = re.compile(r"request too large.{0,200}?tokens per min(?:.{0,20}?limit:? (\d+))?", re.IGNORECASE)
DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|[hms])[a-z]*", re.IGNORECASE)
TRY_AGAIN = re.compile(
    rf"(?:(?:try again|retry) (?:in|after) |retry_?Delay\W+)((?:{DURATION.pattern} ?)+)", re.IGNORECASE
)
