"""Closed lists that only ever forbid a replacement. They propose none."""

# Units, dates, amounts and the words that negate without saying "not".
EVERYWHERE = {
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
        毫米 厘米 公分 米 公尺 公里 千米 英里 英尺 英寸 毫克 克 公斤 千克 斤 磅 吨 毫升 升 度 摄氏度
        元 块 美元 日元 欧元 英镑 秒 秒钟 分 分钟 小时 钟头 点 点钟 天 日 周 星期 礼拜 月 年 岁 世纪
        周一 周二 周三 周四 周五 周六 周日 星期一 星期二 星期三 星期四 星期五 星期六 星期天 星期日
    """,
}

# Opposites fill the same slots, so a model backs them as readily as synonyms.
OPPOSITES = {
    "en": """
        positive/negative left/right right,correct,true/wrong,false,incorrect good,well/bad,badly
        high/low big,large/small,little long,tall/short hot,warm/cold,cool old/new,young
        early/late fast,quick/slow strong/weak easy/hard,difficult open/close,shut buy/sell
        increase,rise,raise,grow/decrease,fall,reduce,lower,drop,decline win/lose gain/loss
        love,like/hate start,begin/stop,end,finish accept,allow/reject,refuse,forbid push/pull
        north/south east/west upper/lower top/bottom front/back acute/chronic benign/malignant
        mild/severe male,man,boy/female,woman,girl major/minor present/absent safe/dangerous
        alive,live/dead,die success,succeed,pass/failure,fail borrow/lend always,often/sometimes
        remember/forget add/remove,subtract cheap/expensive rich/poor full/empty happy/sad
    """,
    "de": """
        positiv/negativ links/rechts richtig,wahr/falsch gut/schlecht hoch/niedrig groß/klein
        lang/kurz heiß,warm/kalt alt/neu,jung früh/spät schnell/langsam stark/schwach
        leicht,einfach/schwer öffnen/schließen kaufen/verkaufen steigen/fallen,sinken
        gewinnen/verlieren lieben,mögen/hassen akut/chronisch gutartig/bösartig mann/frau
    """,
    # Characters: two words are opposites if these are what they differ in.
    "zh": """
        阳,正/阴,负 左/右 上,升/下,降 前/后 高/低,矮 大/小 多/少 长/短 增,加/减,降 好,良/坏,恶,差
        对,真/错,假 快,急/慢 早/晚 强/弱 轻/重 冷/热,暖 新/旧,老 开/关,闭 买/卖 进,入/出,退 来/去
        男,父,爸,哥,弟,兄,公/女,母,妈,姐,妹,婆 内,里/外 东/西 南/北 生,活/死
        赢,胜,成/输,败 爱,喜/恨,厌 难/易 深/浅 远/近 始/束,终 记/忘
    """,
}

OPPOSED_PREFIXES = (
    "hyper/hypo over/under pre/post in/ex in/de in/out im/ex en/de en/dis up/down max/min "
    "micro/macro intra/extra intra/inter endo/exo tachy/brady ante/post ein/aus auf/zu auf/ab "
    "an/aus zu/ab über/unter vor/nach"
)
