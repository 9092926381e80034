"""Words that tell what a column holds, in lower case and without accents."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The end of a column's name, as in last_name, created_by or patient_number.
PEOPLE = _words("""
achternaam agent alias apellido apellidos applicant arzt assignee attendee author beneficiary
benutzer besucher borrower buyer by caller candidate cardholder cashier clerk client cliente
clinician coach cognome contact cust customer defendant doctor donor driver emp empleado employe
employee familienname father firstname forename fullname funcionario guardian guest handle holder
host imie individual instructor isim jmeno kin klant kunde kunden landlord lastname login manager
medecin medewerker member mitarbeiter mother naam nachname nama name namn navn nazwisko nick
nickname nimi nom nombre nombres nome nurse officer owner paciente participant passenger pat patient
payee payer paziente person persona personnel physician player policyholder pracownik practitioner
prenom prijmeni pupil recipient rep reporter resident respondent reviewer rider salarie salesperson
seller sender sobrenome soyad spouse staff student subscriber supervisor surgeon surname suspect
teacher technician tenant therapist tutor user username usuario utente utilisateur victim visitante
visiteur visitor volunteer voornaam vorname voter witness worker ονομα имя клиент пациент сотрудник
фамилия фио الاسم 名前 名字 姓名 氏名 성명 이름
""")
KEYS = _words("""
account acct addr address adresse badge bsn cookie cpf direccion dni email endereco fax guid hash
iban id identifier ids imei indirizzo ip kennzeichen key mail matricula matricule mobile mrn nhs nif
nin nino passport password pesel phone pin plate ref serial ssn street tel telefon telefone telefono
telephone token uid url uuid vin адрес телефон 住所 地址 电话 電話
""")
# These name a key only before a word such as number.
RECORDS = _words("""
booking card case file insurance invoice licence license operator order payroll personal policy
provider record reference reg registration roll security subject tax ticket tracking
""")
NOTES = _words("""
anamnese befund bemerkung comentario comment commentaire comments complaint description feedback
findings kommentar memo message narrative nota notas note notes notiz notizen observaciones
observations remark remarks review summary text комментарий 备注 備考
""")
THINGS = _words("""
abteilung action activity agency airline airport animal answer app area article bank barcode beruf
borough branch brand breed browser campaign car carrier categoria categorie category cause channel
cidade citta city ciudad class club code color colour commune company comune condition country
county course crime crop cuisine currency degree department dept dest destination device diagnosis
disease dish district division drug ean education element error estado ethnicity event farbe fips
flavor food fruit gender gene genre grade group gtin hometown hospital hotel icd industry
institution isbn island issue item job kategorie kind label land language league level line location
major make manufacturer marca marke market marque material medication merchant method mode model
month municipality nation nationality neighborhood neighbourhood occupation offense operator
organization origin ort os outcome pais party pays place plan plant platform plz port position
postal postcode problem procedure prodotto product producto produit produkt produto profession
program provider province provincia publisher quarter question race rank reason region religion
restaurant result role room route school season sector segment sex shift shop site size skill sku
source specialty species sport stadt state station status stop store style subject suburb supplier
symptom tag team territory test tier tipo title topic town treatment tree typ type unit university
upc variety vehicle vendor version village ville ward weather weekday zip zipcode zone город страна
国家 城市 省份
""")
MEASURES = _words("""
age altitude amount area balance betrag born budget bytes calories capacity cost count created date
day debt displacement distance duration einwohner elevation energy epoch eur fee gdp gehalt height
hour importe income kg km length limit loan mass mileage minute montant ms pay points pop population
power precio preco preis premium pressure prezzo price prix profit qty quantity rating rent revenue
rpm salaire salario salary sales score second size speed sqft steps sum time timestamp total ts
umsatz updated usd valor value views volume wage week weight width year
""")
# Among a column's values. Neither list need be complete: a share of the values is enough.
COMMON = _words("""
afghanistan alabama alaska algeria amsterdam analyst and apr april argentina arizona arkansas
assistant athens atlanta aug august australia austria bad bangkok bangladesh barcelona basic bay
beach beijing belgium berlin black blue bolivia boston brazil bronze brown brussels bulgaria
business cairo california cambodia canada cash center central centre chicago chile china colombia
colorado connecticut copenhagen croatia cuba czechia dallas day dealer dec december delhi denmark
denver developer director dubai dublin early east ecuador egypt engineer england estonia ethiopia
false feb february female finance finland first florida for france free friday full gardens germany
ghana gold good gray greece green grey guatemala haiti hamburg harbor hawaii health heavy heights
helsinki high hill hills home honduras houston hungary iceland idaho illinois india indiana
individual indonesia iowa iran iraq ireland island islands israel istanbul italy jamaica jan january
japan jul july jun june junior kansas kentucky kenya korea lagos lake laos large late latvia less
light lisbon lithuania london long low lower madrid maine malaysia male manager mar march marketing
married may medium mexico miami michigan milan monday more morocco moscow mumbai munich nairobi
nepal netherlands nevada new nicaragua nigeria night no none north norway not nov november oct
october of officer ohio ok oklahoma old online or orange oregon oslo other others pakistan paris
park part peru philippines pink platinum poland portugal prague premium private public purple red
regular republic retail river romania rome russia saint sales san saturday scotland seattle second
senior seoul sep september serbia service services shanghai short silver singapore single slovakia
small south spain specialist square standard stockholm sunday support sweden switzerland sydney
taiwan tanzania technician texas thailand third thursday tokyo toronto true tuesday turkey uganda
ukraine united unknown upper uruguay utah valley venezuela vermont very vienna vietnam warsaw
wednesday west white with work yellow yes zurich
""")
NAMES = _words("""
aaron abbott abdul abigail ada adam adams aditya adler adrian adriana agnes agnieszka aguilar ahmad
ahmadi ahmed aiden aisha akira alan albert alberto alejandro alessandro alex alexander alexandra
alexei alexis ali alice alicia alison allen allison almeida alvarez alves alyssa amanda amara amelia
amina amir amit amy ana ananya anders andersen anderson andersson andre andrea andreas andrew
andrews andrzej andy angela anil anita ann anna anne anthony antoine antonio arjun armstrong arnold
arthur ashley astrid ava ayesha ayse bailey baker banerjee barbara barnes barry bauer beatriz becker
ben benjamin bennett berg bernard bernd beth betty beverly bianchi billy bishop bjorn bob bobby
bonnie boyd bradley brandon braun brenda brian brittany brooks bruce bruno bryan bryant burke burns
butler caleb cameron camila camille campbell carl carla carlos carlson carmen carol caroline carolyn
carpenter carrie carroll carter casey castillo castro catherine cathy chan chang chapman charles
charlie charlotte chavez chen cheryl chiara chloe cho choi chris christian christina christine
christopher cindy claire clara clark claudia cody cohen coleman colin collins colombo connor cooper
corey costa cox craig crawford cruz cunningham curtis cynthia dale dan dana daniel daniela danielle
daniels danny darren dave david davies davis dean debbie deborah debra deepak demir denise dennis
derek diana diane diaz diego dieter dixon dmitri doe dominic donald donna doris dorothy douglas
dubois duncan dunn dupont durand dustin dylan eduardo edward edwards elaine elena eli elif elijah
elise elizabeth ella ellen elliott ellis emilia emily emma emre enrique eric erica erik eriksson
erin esposito ethan eva evan evans eve evelyn fabio farah fatima federico felix ferguson fernandes
fernandez fernando ferreira finn fiona fischer fisher flores florian fontaine foster fournier
frances francesca francesco francis francisco francois frank fred freeman gabriel garcia gareth gary
garza gemma georg george gerald gibson gina giovanni girard giulia giuseppe gloria gomes gomez
goncalves gonzales gonzalez gordon grace graham greg gregory greta griffin guerrero guillaume gupta
gustavo gutierrez guzman haddad hailey hamilton hana hannah hans hansen harold harper harris
harrison harry hart hartmann hassan hawkins hayes heather heidi helen helena helga henderson henri
henry hernandez herrera hicks hiroshi hoffman hoffmann holly holmes hopkins howard huang hughes hugo
hunt hunter hussein ian ibrahim igor imran ines ingrid irene irina isaac isabel isabella isabelle
ito ivan ivanov ivanova iyer jack jackie jackson jacob jacques jake jakub jamal james jamie jan jane
janet janice jansen jared jasmine jason javier jay jean jeanne jeff jeffrey jenkins jenna jennifer
jenny jens jensen jeremy jerome jerry jesse jessica jill jim jimenez jimmy joan joanna joanne joao
joe joel johan johanna johannes johansson john johnny johnson johnston jon jonas jonathan jones
jorge jose josef joseph josh joshua joyce juan judith judy julia julian julie julien jurgen justin
kai kang karen karim karl karlsson katarzyna kate katherine kathleen kathryn kathy katie kato kaur
kaya kayla keith kelly kelsey ken kenji kennedy kenneth kerry kevin khalil khan kim kimberly kiran
klaus klein knight kobayashi koch kofi korhonen kowalczyk kowalski kristen kristin kristina kruger
krzysztof kumar kwame kyle lambert lange larry lars larsen larsson laura lauren laurent laurie
lawrence layla lea leah lee lefebvre lehmann leila lena leo leon leonardo leroy leslie lewis li liam
lily lin linda lindsay lindsey lisa liu logan lopez lorenzo lori louis louise luca lucas lucia lucy
luigi luis lukas luke lynn magdalena malik manfred manuel marc marcel marcin marco marcos marcus
marek margaret margot maria marianne marie marilyn marina marino mario mark markus marshall marta
martha martin martinez martins mary mason mateo matt matteo matthew matthews matthias maurice maya
mcdonald medina megan mehmet mehta mei meier melanie melinda melissa mendoza mensah mercier meyer
mia michael michel michele michelle miguel mike mikko miller mills mitchell mohamed mohammadi
mohammed molly monica monika montgomery moore morales moreau moreno morgan morris mueller muhammad
muller munoz murphy murray mustafa myers nadia nakamura nancy natalia natalie natasha nathalie
nathan navarro neha neil nelson neumann nguyen nicholas nichols nick nicolas nicole nielsen niklas
nils nilsson nina noah noor nora novak nowak obrien okafor olga oliveira oliver olivia olivier olsen
omar ortiz oscar owen owens pablo palmer pamela paolo parker patel patrice patricia patrick
patterson paul paula pawel payne pedro pereira perez perkins perry peter peters peterson petit petra
petrov pham philip philippe phillip phillips pierce pierre piotr pooja popov porter powell priya
quinn rachel rafael rahman rahul raj rajesh ralph ramirez ramos randy rao ravi raymond rebecca reddy
reed reid renee reyes reynolds ribeiro ricardo ricci richard richardson richter rick riley rita
rivera robert roberto roberts robertson robin robinson rodney rodrigues rodriguez roger rogers rojas
romano romero ron ronald rosa ross rossi roux ruiz russ russell russo ruth ryan sabine sabrina sahin
sakura salazar sally sam samantha samir samuel sanchez sanders sandra sanjay santos sara sarah sato
schmidt schmitt schmitz schneider schroder schulz schwarz scott sean sebastian sergei sergio seth
shah shane shannon sharma sharon shaw shawn sheila sherry shirley silva silvia simmons simon simone
simpson singh smith snyder sofia sonia sophia sophie soto souza spencer stacy stanley stefan
stephanie stephen stephens steve steven stevens stewart stuart sullivan sunil susan suzanne suzuki
sven sylvia takahashi tammy tanaka tanya tara tariq taylor ted teresa terry theo thierry thomas
thompson tiffany tim timothy tina tobias todd tom tomas tomasz tony torres tracy tran travis trevor
troy tucker turner tyler uma ursula valentina valerie vanessa vargas vasquez vazquez vera verma
veronica victor victoria vikram viktor vincent virtanen vivian wagner walker wallace walter wang
warren watanabe watkins watson wayne weaver webb weber wei wells wendy wheeler william williams
willis wilson wisniewski wolfgang wong woods wright wu xavier yamamoto yang yara yasmin yilmaz yuki
yusuf yvonne zachary zainab zara zhang zhao zhou zimmermann zoe γιωργος ελενη μαρια νικος александр
алексеи андреи анна дмитрии елена иван иванов иванова ирина кузнецов мария михаил наталья ольга
петров петрова попов сергеи смирнов соколов татьяна דוד כהן לוי שרה احمد حسن علي فاطمة محمد
""")
# Chinese, Japanese and Korean names begin with the family's, and need have no space after it.
FAMILY_NAMES = (
    "[王李张張刘劉陈陳杨楊黄黃赵趙吴吳周徐孙孫马朱胡郭何林高罗郑梁谢宋唐김이박최정강조윤장임]"
    "|佐藤|鈴木|田中|伊藤|渡辺|山本|中村|小林|加藤|吉田|山田"
)
