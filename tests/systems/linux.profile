{"ramjob_profile":1}
{"package":"demo","source":"src/heavy.c","kind":"compile","compiler":"gcc 12.2.0","flags":"21610e9a","source_size":47,"phases":[{"tool":"gcc","ms":1045,"mib":[3,5,12,17,24,33,38,52,60,60,68,78,89,89,95,95,95,95,95,95,95,95,95,95,95,95,95,95,95,95]}]}
{"package":"demo","source":"src/light.c","kind":"compile","compiler":"gcc 12.2.0","flags":"21610e9a","source_size":18,"phases":[{"tool":"gcc","ms":73,"mib":[4,5,11]}]}
