"""Fixed lists of words that are never replaced: function words, negations, numbers and units."""

from functools import cache

# Frequent words that the other languages here lack, so that one of them identifies the language.
DISTINCTIVE = {
    "en": "the you and that this with have what are they she it my your not of",
    "de": "ich nicht ist und der ein eine sie mit wir habe hat dem für mir sich auf",
    "fr": "est pas vous une nous et dans avec pour elle suis au très",
    "es": "el los las muy pero estoy usted yo eso tiene",
    "it": "che sono gli della molto questo è anche perché",
    "pt": "não você uma muito ela são isso com",
    "nl": "het een niet ik van zijn heb voor",
}
_OTHER_COMMON = {
    "en": "to is for was he",
    "de": "die das zu den es du von",
    "fr": "le la les des je que il ne du qui ce",
    "es": "la que y es no una por con para del se lo su un está",
    "pt": "o que os um do da em é para eu as se ele por",
    "it": "il di non la per una un con ha del le ho si",
    "nl": "de is dat en je op te hij met heeft wat",
    "sv": "och att det är jag inte en som på har för med av du han den till ett",
    "da": "og at det er jeg ikke en som på har for med af du han den til et",
    "pl": "nie się w na jest to że z i do co jak tak czy ale o mnie jestem",
    "cs": "se je na že to v a jsem s do co jak ale si by jsou není pro",
    "ro": "și de în nu să este la un o cu pe că ce am mai din pentru care",
    "fi": "on ja ei että se hän oli ole en mitä minä kuin mutta olen tämä niin sen kun",
    "hu": "a az és nem hogy egy van is meg ez de volt csak már én mit vagy még",
    "tr": "bir ve bu için çok ne de da mi ben o değil var daha ile gibi onu mı",
    "id": "yang dan di itu tidak ini saya dengan untuk dari ke ada akan dia aku apa kamu pada",
    "ru": "и в не на я что с он это ты как по но вы она мне у меня",
    "uk": "і в не на я що з він це ти як до але ви вона мені у мене",
}
# Enough of each language's commonest words to recognise a corpus by.
COMMONEST = {
    code: frozenset(f"{words} {DISTINCTIVE.get(code, '')}".split())
    for code, words in _OTHER_COMMON.items()
}

_ENGLISH = """
    a an the this that these those some any each every all both either neither another other
    others such much many more most few fewer less least several own same
    i me my mine myself you your yours yourself yourselves he him his himself she her hers herself
    it its itself we us our ours ourselves they them their theirs themselves
    someone anyone everyone somebody anybody everybody something anything everything
    somewhere anywhere everywhere who whom whose which what where when why how whoever whatever
    whenever wherever here there now then
    be am is are was were been being have has had having do does did done doing
    can could may might must shall should will would ought
    no not nor never none nobody nothing nowhere cannot without yes
    and or but if as so than because while until till unless whether since though although
    however therefore thus hence whereas whilst otherwise nevertheless moreover furthermore
    about above across after against along among around at before behind below beneath beside
    between beyond by down during for from in inside into near of off on onto out outside over
    per through throughout to toward towards under up upon via with within too also
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
    hundred thousand million billion trillion dozen half once twice
    first second third fourth fifth sixth seventh eighth ninth tenth
    today tomorrow yesterday tonight don doesn didn isn aren wasn weren couldn wouldn shouldn
"""
_GERMAN = """
    der die das den dem des ein eine einen einem einer eines eins dieser diese dieses diesen
    diesem dies jener jene jenes jeder jede jedes jeden jedem alle alles allen aller beide
    ich mich mir du dich dir er ihn ihm sie ihr ihnen es wir uns euch sich man
    mein meine meinen meinem meiner meines dein deine deinen deinem deiner deines
    sein seine seinen seinem seiner seines ihre ihren ihrem ihrer ihres
    unser unsere unseren unserem unserer unseres euer eure euren eurem eurer eures
    wer wen wem wessen was welcher welche welches welchen welchem wo wann wie jemand etwas
    einige manche manch mancher irgendein irgendeine irgendwelche wohin woher worum worüber wovon
    hier dort da daran darauf darüber davon dazu dafür damit darin dabei
    bin bist ist sind seid war warst waren wart wäre wären sei gewesen
    haben habe hab hast hat habt hatte hattest hatten hätte hätten gehabt
    werden werde wirst wird werdet wurde wurden würde würden würdest worden geworden
    können kann kannst könnt konnte konnten könnte könnten könntest müssen muss musst müsst
    musste mussten sollen soll sollst sollte sollten solltest dürfen darf darfst wollen will
    nicht kein keine keinen keinem keiner keines nie niemals niemand nichts nirgends ohne nein ja
    und oder dass ob wenn als so zu um an am auf aus bei beim bis durch für gegen hinter in im ins
    mit nach neben seit über unter von vom vor zum zur zwischen ab hin her
    null zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn
    sechzehn siebzehn achtzehn neunzehn zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig
    neunzig hundert tausend million millionen erste zweite dritte heute morgen gestern
"""
_CHINESE = """
    我 你 您 他 她 它 我们 你们 他们 她们 它们 咱们 自己 这 那 哪 谁 这个 那个 哪个 这些 那些 哪些
    这里 那里 哪里 这儿 那儿 哪儿 这样 那样 这么 那么 这种 那种 什么 甚么 其 此 该 之 所 每 各
    的 地 得 了 着 过 吗 呢 吧 啊 呀 嘛 是 有 在 和 与 及 或 把 被 给 对 从 向 往 到 于 为 以
    也 都 就 又 还 会 能 要 个 上 下 里 中 前 后 不 没 没有 无 未 非 别 否 勿
    今天 明天 昨天 今晚 明晚 昨晚 今年 明年 去年
"""
FUNCTION_WORDS = {"en": _ENGLISH, "de": _GERMAN, "zh": _CHINESE}

# What turns a word into its opposite.
NEGATING_PREFIXES = ("un", "in", "im", "il", "ir", "dis", "non", "non-", "anti", "mis", "miss", "a")
NEGATING_CHARACTERS = "不没无未非别否勿"
CHINESE_NUMERALS = "〇零一二两三四五六七八九十百千万亿几半"


# Units, dates, amounts, light verbs, and the words that negate without saying "not".
_PROTECTED = {
    "en": """
        millimetre millimeter centimetre centimeter metre meter kilometre kilometer inch foot feet
        yard mile acre hectare milligram microgram gram kilogram kilo pound ounce ton tonne
        millilitre milliliter litre liter pint quart gallon teaspoon tablespoon mm cm km mg mcg kg
        ml lb oz degree celsius fahrenheit calorie watt volt byte kilobyte megabyte gigabyte percent
        dollar cent euro yen yuan penny buck second minute hour day week fortnight month year decade
        century hourly daily weekly monthly yearly o'clock noon midnight double triple quarter
        monday tuesday wednesday thursday friday saturday sunday january february april june july
        august september october november december hardly barely scarcely rarely seldom
    """,
    "de": """
        millimeter zentimeter meter kilometer meile milligramm gramm kilogramm kilo pfund tonne
        milliliter liter grad prozent euro dollar cent yen sekunde minute stunde tag woche monat
        jahr jahrzehnt jahrhundert täglich wöchentlich monatlich jährlich uhr hälfte viertel
        montag dienstag mittwoch donnerstag freitag samstag sonntag januar februar märz april mai
        juni juli august september oktober november dezember kaum selten keineswegs keinesfalls
    """,
    "zh": """
        进行 存在 出现 成为 作为 必须 必需 必要 起来 上来 下来 出来 进来 过来 上去 下去 进去
        毫米 厘米 公分 米 公尺 公里 千米 英里 英尺 英寸 毫克 克 公斤 千克 斤 磅 吨 毫升 升 度 摄氏度
        元 块 美元 日元 欧元 英镑 秒 秒钟 分 分钟 小时 钟头 点 点钟 天 日 周 星期 礼拜 月 年 岁 世纪
        周一 周二 周三 周四 周五 周六 周日 星期一 星期二 星期三 星期四 星期五 星期六 星期天 星期日
    """,
}


@cache
def protected_words(code: str) -> frozenset[str]:
    """The units, dates and other words that must stay as they are in the language `code`."""
    return frozenset(_PROTECTED.get(code, "").split())
