// The smallest module, in place of those that come with Redis 8's image. Like them, it refuses to be loaded twice.
int RedisModule_OnLoad(void **context) {
    // A context starts with the function that looks up the others.
    int (*get_api)(const char *, void *) = context[0];
    int (*is_name_busy)(const char *);
    void (*set_attributes)(void *, const char *, int, int);
    get_api("RedisModule_IsModuleNameBusy", &is_name_busy);
    get_api("RedisModule_SetModuleAttribs", &set_attributes);
    if (is_name_busy("bundled")) return 1;
    set_attributes(context, "bundled", 1, 1);
    return 0;
}
